#include <pybind11/stl.h>

#include <tuple>

#include "base/process.h"
#include "python/native/builtin_hooks.h"
#include "python/native/parts.h"
#include "python/native/standby.h"
#include "python/native/without_gil.h"
#include "recorder/event_names.h"
#include "recorder/ring/current.h"
#include "recorder/ring/ring_search.h"
#include "recorder/ring/thread_names.h"
#include "runtime/runtime.h"

namespace contprof {
namespace {

// Function, file and line, outermost first.
using Traceback = std::vector<std::tuple<std::string, std::string, std::uint32_t>>;

void record_uncaught(const std::string& type, const Traceback& traceback) {
  Writer* writer = current_writer();
  if (writer == nullptr) return;
  std::vector<RecordFrame> frames;
  for (const auto& [function, file, line] : traceback) {
    frames.push_back({writer->intern(Category::kSample, function),
                      writer->intern(Category::kSample, file), line});
  }
  ArgsBuilder args;
  const Ticks time = now();
  writer->add({.category = Category::kMark,
               .start = time,
               .end = time,
               .name = writer->intern(Category::kMark, kUncaughtExceptionName),
               .args = {0, args.add("type", std::string_view(type)).bytes()},
               .stack = frames});
}

}  // namespace

void define_process(pybind11::module_& module) {
  // True in a forked child too, which records from its first event on.
  module.def("is_armed", is_recording);
  module.def("set_helper", [](bool is_helper) {
    without_gil([is_helper] { Runtime::instance().set_helper(is_helper); });
  });
  module.def("stand_by", stand_by);
  module.def("hook_builtins", [](const pybind11::function& at_exit) {
    hook_signal_setters();
    hook_exits(at_exit.ptr());
  });
  module.def("job_named_after", job_named_after);
  module.def("dump_signal", [] { return Runtime::instance().options().dump_signal; });
  module.def("leave_ring_behind", [] {
    const std::shared_ptr<Session> session = Runtime::instance().session();
    if (session == nullptr) return;
    session->note_end(kEndedByException);
    session->ring().segment().leave_behind();
  });
  module.def("remove_rings_of", [](pid_t pid) {
    for (const auto& ring : rings_held_by(pid)) ring->remove();
  });
  module.def("dumps_on_crash",
             [] { return is_recording() && Runtime::instance().options().dump_on_crash; });
  module.def("connect_store",
             [](const std::vector<std::string>& hosts, std::uint16_t port,
                const std::string& prefix, std::uint32_t rank, std::uint32_t world_size) {
               const JobStore store{{hosts, port}, prefix, {rank, world_size}};
               without_gil([&store] { Runtime::instance().set_store(store); });
             });
  module.def("disconnect_store",
             [] { without_gil([] { Runtime::instance().set_store(std::nullopt); }); });
  module.def("record_uncaught", record_uncaught);
  module.def("dump_crash", [](const std::string& reason, std::uint64_t repeats) {
    DumpRequest request{TriggerKind::kCrash, reason};
    request.tid = this_thread_id();
    request.merged = repeats;
    request.is_exception = true;
    return Runtime::instance().dump(std::move(request));
  });
}

}  // namespace contprof
