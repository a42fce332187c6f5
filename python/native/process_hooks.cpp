#include <pybind11/stl.h>

#include <tuple>

#include "dump/outside.h"
#include "python/native/parts.h"
#include "python/native/without_gil.h"
#include "recorder/ring/current.h"
#include "recorder/ring/thread_names.h"
#include "runtime/runtime.h"
#include "triggers/dump_signal.h"
#include "triggers/fatal_signals.h"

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
               .name = writer->intern(Category::kMark, "uncaught exception"),
               .args = {0, args.add("type", std::string_view(type)).bytes()},
               .stack = frames});
}

std::shared_ptr<Session> note_end(std::int32_t cause) {
  auto session = Runtime::instance().session();
  if (session != nullptr)
    session->ring().view().annex().fatal.try_store({cause, this_thread_id(), now()});
  return session;
}

}  // namespace

void define_process(pybind11::module_& module) {
  // True in a forked child too, which records from its first event on.
  module.def("is_armed", is_recording);
  module.def("set_helper", [](bool is_helper) {
    without_gil([is_helper] { Runtime::instance().set_helper(is_helper); });
  });
  // With the GIL, since the caller of os._exit wants no other thread to run on.
  module.def("stop_in_haste", [] { Runtime::instance().stop_in_haste(); });
  module.def("note_exec", [](bool is_about_to) { note_end(is_about_to ? kEndedByExec : 0); });
  module.def("leave_ring_behind", [] {
    if (const auto session = note_end(kEndedByException)) session->ring().segment().leave_behind();
  });
  module.def("rearm_signals", [] {
    check_dump_signal();
    rearm_fatal_signals();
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
    DumpRequest request{"crash", reason};
    request.tid = this_thread_id();
    request.merged = repeats;
    return Runtime::instance().dump(std::move(request));
  });
}

}  // namespace contprof
