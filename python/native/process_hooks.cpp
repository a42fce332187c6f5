// These follow the process through forks, exits, signals and uncaught exceptions.
#include <Python.h>
#include <fmt/core.h>
#include <pybind11/stl.h>

#include <array>
#include <exception>
#include <tuple>

#include "base/environment.h"
#include "base/process.h"
#include "base/text.h"
#include "dump/memory_report.h"
#include "python/native/builtin_hooks.h"
#include "python/native/cpython.h"
#include "python/native/parts.h"
#include "recorder/event_names.h"
#include "recorder/ring/current.h"
#include "recorder/ring/ring_search.h"
#include "recorder/ring/span.h"
#include "recorder/sources/python/python_source.h"
#include "runtime/options.h"
#include "runtime/runtime.h"
#include "triggers/signals/dump_signal.h"
#include "triggers/signals/fatal_signals.h"

namespace contprof {
namespace {

// Lets the dump signal reach the job from a process that does not record. It starts no thread.
// Needs the GIL, and leaves no error set.
void stand_by() {
  if (is_disabled() || PyInterpreterState_Get() != PyInterpreterState_Main()) return;
  try {
    // The second is the signal that the job's first process was started with.
    Options options;
    for (const char* variable : {"CONTPROF_DUMP_SIGNAL", "_CONTPROF_JOB_SIGNAL"}) {
      const std::string value(unquoted(variable_text(variable)));
      if (!value.empty()) apply({{"dump_signal", value}}, options);
    }
    stand_by_for_dump_signal(options.dump_signal, variable_text("CONTPROF_JOB"));
    hook_signal_setters();
  } catch (const std::exception&) {
    // start() says what is wrong with the option.
  }
}

// An argument holds only a short text, so a message goes in pieces before its exception's mark.
void record_exception_text(std::string_view message) {
  constexpr std::size_t kLongest = 16 << 10;
  if (message.size() > kLongest) count_loss(Loss::kTextCut);
  for (message = cut_utf8(message, kLongest); !message.empty();) {
    const std::string_view piece = cut_utf8(message, kMaxArgText);
    record_mark(kExceptionTextName, ArgsBuilder().add("text", piece).bytes());
    message.remove_prefix(std::max<std::size_t>(piece.size(), 1));
  }
}

// Function, file and line, outermost first.
using Traceback = std::vector<std::tuple<std::string, std::string, std::uint32_t>>;

void record_traceback(std::string_view name, const pybind11::dict& facts,
                      const Traceback& traceback) {
  std::vector<OwnedFrame> frames;
  for (const auto& [function, file, line] : traceback) frames.push_back({function, file, line});
  ArgsBuilder args;
  for (const auto& [key, value] : facts) {
    const auto fact = key.cast<std::string>();
    if (fact == "text") {
      record_exception_text(value.cast<std::string>());
    } else if (pybind11::isinstance<pybind11::bytes>(value)) {
      args.add(fact, value.cast<std::string>());
    } else {
      args.add(fact, value.cast<std::int64_t>());
    }
  }
  record_mark_with_stack(name, finished(args), frames);
}

}  // namespace

void define_process(pybind11::module_& module) {
  // True in a forked child too, which records from its first event on.
  module.def("is_armed", is_recording);
  module.def("set_helper", [](bool is_helper) {
    without_gil([is_helper] { Runtime::instance().set_helper(is_helper); });
  });
  module.def("share_files", [](const std::string& user) {
    without_gil([&user] { Runtime::instance().share_files(user); });
  });
  module.def("stand_by", stand_by);
  module.def("hook_builtins",
             [](const pybind11::function& at_exit) { hook_process_calls(at_exit.ptr()); });
  module.def("job_named_after", job_named_after);
  module.def("dump_signal", [] { return Runtime::instance().options().dump_signal; });
  module.def("leave_ring_behind", [] {
    const std::shared_ptr<Session> session = Runtime::instance().session();
    if (session == nullptr) return;
    session->note_end(kEndedByException);
    session->ring().segment().leave_behind();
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
  for (const auto& [function, name] :
       {std::pair("record_uncaught", kUncaughtExceptionName),
        std::pair("record_original", kOriginalExceptionName), std::pair("record_exit", kExitName),
        std::pair("record_gpu_oom", kGpuOutOfMemoryName)}) {
    module.def(function, [name = name](const pybind11::dict& facts, const Traceback& traceback) {
      record_traceback(name, facts, traceback);
    });
  }
  module.def("keeps_exception_text", [] { return Runtime::instance().options().exception_text; });
  module.def("before_fork", [] { PythonSource::instance().before_fork(); });
  module.def("has_ring", [] { return current_ring() != nullptr; });
  module.def("record_helper", [] {
    if (current_writer() != nullptr) hook_loader_worker();
  });
  module.def("dump_crash",
             [](const std::string& reason, std::uint64_t repeats, std::string snapshot) {
               DumpRequest request{TriggerKind::kCrash, reason};
               request.tid = this_thread_id();
               request.merged = repeats;
               request.is_exception = true;
               if (!snapshot.empty())
                 request.attachments.emplace(kGpuMemoryAttachment, std::move(snapshot));
               return Runtime::instance().dump(std::move(request));
             });
  module.def("dump_gpu_oom",
             [](int device, std::uint64_t bytes, std::uint64_t repeats, std::string snapshot) {
               DumpRequest request{TriggerKind::kMemory, fmt::format("GPU {} has no memory for {}",
                                                                     device, format_bytes(bytes))};
               request.merged = repeats;
               request.attachments.emplace(kGpuMemoryAttachment, std::move(snapshot));
               Runtime::instance().dump(std::move(request));
             });
}

}  // namespace contprof

// A second module in the same file, for a Python that does not import contprof. It is empty, and
// loading it does only this.
PyMODINIT_FUNC
PyInit__standby() {  // NOLINT(bugprone-reserved-identifier,readability-identifier-naming)
  const auto execute = [](PyObject* /*module*/) {
    contprof::stand_by();
    return 0;
  };
  static std::array<PyModuleDef_Slot, 3> slots{{
      {Py_mod_exec, reinterpret_cast<void*>(+execute)},
#ifdef Py_GIL_DISABLED
      {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
  }};
  static PyModuleDef definition{PyModuleDef_HEAD_INIT, "_standby", nullptr, 0,      nullptr,
                                slots.data(),          nullptr,    nullptr, nullptr};
  return PyModuleDef_Init(&definition);
}
