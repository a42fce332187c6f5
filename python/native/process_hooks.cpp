// These follow the process through forks, exits, signals and uncaught exceptions.
#include <Python.h>
#include <pybind11/stl.h>

#include <array>
#include <climits>
#include <exception>
#include <tuple>

#include "base/environment.h"
#include "base/process.h"
#include "python/native/cpython.h"
#include "python/native/parts.h"
#include "recorder/event_names.h"
#include "recorder/ring/current.h"
#include "recorder/ring/ring_search.h"
#include "runtime/options.h"
#include "runtime/runtime.h"
#include "triggers/signals/dump_signal.h"
#include "triggers/signals/fatal_signals.h"

namespace contprof {
namespace {

// These hooks go inside the interpreter's own functions. Each stays the object that it was, so a
// name that was bound to it earlier is covered too, and it pickles, binds and shows in tracebacks
// as before. Installing them needs the GIL, leaves no error set, and does nothing the second time.

struct BuiltinCall {
  PyObject* original;
  PyObject* const* args;
  Py_ssize_t count;
  PyObject* keywords;

  PyObject* run() const { return PyObject_Vectorcall(original, args, count, keywords); }
};

PyObject* exit_callback = nullptr;

PyObject* around_setter(const BuiltinCall& call) {
  PyObject* result = call.run();
  check_dump_signal();
  rearm_fatal_signals();
  return result;
}

// Otherwise the call raises, and the program goes on.
bool has_exit_status(const BuiltinCall& call) {
  const Py_ssize_t named = call.keywords != nullptr ? PyTuple_GET_SIZE(call.keywords) : 0;
  if (call.count + named != 1 ||
      (named == 1 &&
       PyUnicode_CompareWithASCIIString(PyTuple_GET_ITEM(call.keywords, 0), "status") != 0)) {
    return false;
  }
  const long status = PyLong_AsLong(call.args[0]);
  const bool is_valid = PyErr_Occurred() == nullptr && status >= INT_MIN && status <= INT_MAX;
  PyErr_Clear();
  return is_valid;
}

// With the GIL, since the caller wants no other thread to run on.
PyObject* around_exit(const BuiltinCall& call) {
  if (has_exit_status(call)) {
    Runtime::instance().stop_in_haste();
    Py_XDECREF(PyObject_CallNoArgs(exit_callback));
    PyErr_Clear();
  }
  return call.run();
}

// The ring stays, in case this fails, but is not to be taken for that of a crash.
PyObject* around_exec(const BuiltinCall& call) {
  const std::shared_ptr<Session> session = Runtime::instance().session();
  if (session != nullptr) session->note_end(kEndedByExec);
  PyObject* result = call.run();
  if (session != nullptr) session->note_end(0);
  return result;
}

struct BuiltinHook {
  const char* module;
  const char* name;
  PyObject* (*around)(const BuiltinCall&);
  PyObject* original = nullptr;
  PyMethodDef definition{};
};

std::array builtin_hooks{
    BuiltinHook{"_signal", "signal", around_setter},
    BuiltinHook{"faulthandler", "register", around_setter},
    BuiltinHook{"faulthandler", "enable", around_setter},
    BuiltinHook{"posix", "_exit", around_exit},
    BuiltinHook{"posix", "execv", around_exec},
    BuiltinHook{"posix", "execve", around_exec},
};

template <std::size_t index>
PyObject* enter_hook(PyObject* /*module*/, PyObject* const* args, Py_ssize_t count,
                     PyObject* keywords) {
  const BuiltinHook& hook = builtin_hooks[index];
  return guarded([&] { return hook.around({hook.original, args, count, keywords}); });
}

template <std::size_t index>
void install_hook() {
  BuiltinHook& hook = builtin_hooks[index];
  if (hook.original != nullptr) return;
  const Owned module(PyImport_ImportModule(hook.module));
  const Owned found(module ? PyObject_GetAttrString(module.get(), hook.name) : nullptr);
  // Another tool may have put a function of its own there.
  if (!found || !PyCFunction_CheckExact(found.get())) return PyErr_Clear();
  auto* function = reinterpret_cast<PyCFunctionObject*>(found.get());
  hook.definition = *function->m_ml;
  hook.definition.ml_meth = as_method(enter_hook<index>);
  hook.definition.ml_flags = METH_FASTCALL | METH_KEYWORDS;
  const Owned model(PyCFunction_New(&hook.definition, nullptr));
  hook.original =
      model ? PyCFunction_NewEx(function->m_ml, function->m_self, function->m_module) : nullptr;
  if (hook.original == nullptr) return PyErr_Clear();
  function->m_ml = &hook.definition;
  function->vectorcall = reinterpret_cast<PyCFunctionObject*>(model.get())->vectorcall;
}

template <std::size_t... index>
void install_hooks() {
  (install_hook<index>(), ...);
}

// signal.signal() and faulthandler: ours go back in front of the new handler at once.
void hook_signal_setters() { install_hooks<0, 1, 2>(); }

// os._exit() and os.exec*(), to tell them from a kill. `at_exit` is called once the recorder has
// stopped, with no arguments.
void hook_exits(PyObject* at_exit) {
  if (exit_callback == nullptr) exit_callback = Py_NewRef(at_exit);
  install_hooks<3, 4, 5>();
}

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
