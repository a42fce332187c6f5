// These tell the sources of torch.distributed's groups, and hook NCCL's watchdog.
#include <pybind11/stl.h>

#include "python/native/cpython.h"
#include "python/native/parts.h"
#include "recorder/ring/collective.h"
#include "recorder/sources/nccl/flight_recorder_source.h"
#include "recorder/sources/nccl/watchdog_source.h"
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
  torch::CollectiveSource::Group group{ranks, {}, objection};
  for (const auto& [kind, address] : backends) {
    group.backends[kind == "gloo" ? torch::BackendKind::kGloo : torch::BackendKind::kNccl] =
        reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
  }
  timeout_listener.store(dump_timeout);
  without_gil([&] {
    torch::CollectiveSource& source = torch::CollectiveSource::instance();
    if (is_kept_alive) {
      source.add_group(name, std::move(group));
    } else {
      source.add_unowned_group(name, std::move(group));
    }
    if (const auto session = Runtime::instance().session()) {
      session->control_thread().publish();
      session->monitor().poll_soon();
    }
  });
}

void attach_watchdog(bool is_torch_known) {
  without_gil([&] {
    auto& watchdog = nccl::WatchdogSource::instance();
    Runtime::instance().restart_source(watchdog, [&] {
      if (is_torch_known) watchdog.set_torch_known();
    });
    Runtime::instance().restart_source(nccl::FlightRecorderSource::instance(), [] {});
  });
}

// A hook that was registered from Python would need the GIL. The conduit is pybind11's way to
// hand an object to another module, and gives None unless the type and the C++ ABI both match.
bool hook_aborts_of(const pybind11::object& backend) {
  const std::type_info* type = nccl::backend_type();
  if (type == nullptr) return false;
  const pybind11::object pointer = backend.attr("_pybind11_conduit_v1_")(
      pybind11::bytes(PYBIND11_PLATFORM_ABI_ID),
      pybind11::capsule(static_cast<const void*>(type), typeid(std::type_info).name()),
      pybind11::bytes("raw_pointer_ephemeral"));
  if (pointer.is_none()) return false;
  nccl::add_abort_hook(pointer.cast<pybind11::capsule>().get_pointer());
  return true;
}

}  // namespace

void define_process_groups(pybind11::module_& module) {
  module.def("add_process_group", add_process_group);
  module.def("remove_process_group", [](const std::string& name) {
    torch::CollectiveSource::instance().remove_group(name);
  });
  module.def("torch_mode_for_collectives", [] {
    const Options options = Runtime::instance().options();
    const torch::TorchMode mode = options.collectives ? options.torch : torch::TorchMode::kOff;
    return mode == torch::TorchMode::kTrust  ? "trust"
           : mode == torch::TorchMode::kAuto ? "auto"
                                             : "off";
  });
  module.def("attach_watchdog", attach_watchdog);
  module.def("hook_backend", hook_aborts_of);
}

}  // namespace contprof
