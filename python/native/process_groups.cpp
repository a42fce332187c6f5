#include <pybind11/stl.h>

#include "python/native/parts.h"
#include "python/native/without_gil.h"
#include "recorder/ring/collective.h"
#include "recorder/sources/torch/collective_source.h"
#include "runtime/runtime.h"

namespace contprof {
namespace {

// Holds the failure back from the program, which may exit as soon as it learns of it.
void dump_timeout(const Activity& call, std::string_view error) {
  constexpr std::chrono::seconds kLongestDelay(20);
  DumpResult dump;
  if (const auto session = Runtime::instance().session()) {
    dump = session->monitor().report_timeout(call, error);
  }
  // Hundreds of calls can fail in a row, and must not each wait for a dump that is stuck.
  static std::atomic<Ticks> given_up_until{0};
  if (dump.valid() && (now() < given_up_until.load() ||
                       dump.wait_for(kLongestDelay) != std::future_status::ready)) {
    given_up_until.store(now() + 60 * kTicksPerSecond);
  }
}

void add_process_group(const std::string& name, const std::vector<std::uint32_t>& ranks,
                       const std::map<std::string, std::uintptr_t>& backends,
                       const std::string& objection, bool is_kept_alive) {
  CollectiveSource::Group group{ranks, {}, objection};
  for (const auto& [kind, address] : backends) {
    group.backends[kind == "gloo" ? BackendKind::kGloo : BackendKind::kNccl] =
        reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
  }
  timeout_listener.store(dump_timeout);
  without_gil([&] {
    CollectiveSource& source = CollectiveSource::instance();
    if (is_kept_alive) {
      source.add_group(name, std::move(group));
    } else {
      source.add_unowned_group(name, std::move(group));
    }
    if (const auto session = Runtime::instance().session()) {
      session->liaison().publish();
      session->monitor().look_soon();
    }
  });
}

}  // namespace

void define_process_groups(pybind11::module_& module) {
  module.def("add_process_group", add_process_group);
  module.def("remove_process_group",
             [](const std::string& name) { CollectiveSource::instance().remove_group(name); });
  module.def("torch_mode_for_collectives", [] {
    const Options options = Runtime::instance().options();
    const TorchMode mode = options.collectives ? options.torch : TorchMode::kOff;
    return mode == TorchMode::kTrust ? "trust" : mode == TorchMode::kAuto ? "auto" : "off";
  });
}

}  // namespace contprof
