#include "python/native/builtin_hooks.h"

#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <climits>
#include <csignal>

#include "base/process.h"
#include "python/native/cpython.h"
#include "recorder/event_names.h"
#include "recorder/ring/span.h"
#include "recorder/sources/native_stacks/polled_paths.h"
#include "runtime/runtime.h"
#include "triggers/signals/dump_signal.h"
#include "triggers/signals/fatal_signals.h"

namespace contprof {
namespace {

struct BuiltinCall {
  PyObject* original;
  PyObject* const* args;
  Py_ssize_t count;
  PyObject* keywords;

  PyObject* run() const { return PyObject_Vectorcall(original, args, count, keywords); }
};

// It is nothing for other objects than ints, whose conversion would run the program's code.
std::optional<int> int_in(PyObject* object) {
  int overflow = 0;
  const long number = PyLong_Check(object) ? PyLong_AsLongAndOverflow(object, &overflow) : LONG_MAX;
  const bool fits = overflow == 0 && number >= INT_MIN && number <= INT_MAX;
  return fits ? std::optional(static_cast<int>(number)) : std::nullopt;
}

// These marks are no reason for a forked child to take a ring.
void record_mark_here(std::string_view name, const ArgsBuilder& args) {
  Writer* writer = current_ring() != nullptr ? current_writer() : nullptr;
  if (writer == nullptr || writer->ring().is_paused()) return;
  const Ticks time = now();
  add_with_own_stack(*writer, {.category = Category::kMark,
                               .start = time,
                               .end = time,
                               .name = writer->intern(Category::kMark, name),
                               .args = {0, args.bytes()}});
}

PyObject* exit_callback = nullptr;

PyObject* around_setter(const BuiltinCall& call) {
  PyObject* result = call.run();
  check_dump_signal();
  rearm_fatal_signals();
  return result;
}

// A DataLoader's worker sets handlers that end it at once.
PyObject* around_worker_setter(const BuiltinCall& call) {
  PyObject* result = call.run();
  rearm_fault_signals();
  return result;
}

// Without one the call raises, and the program goes on.
std::optional<int> exit_status_in(const BuiltinCall& call) {
  const Py_ssize_t named = call.keywords != nullptr ? PyTuple_GET_SIZE(call.keywords) : 0;
  if (call.count + named != 1 ||
      (named == 1 &&
       PyUnicode_CompareWithASCIIString(PyTuple_GET_ITEM(call.keywords, 0), "status") != 0)) {
    return std::nullopt;
  }
  const Owned number(PyNumber_Index(call.args[0]));
  PyErr_Clear();
  return number ? int_in(number.get()) : std::nullopt;
}

// With the GIL, since the caller wants no other thread to run on.
PyObject* around_exit(const BuiltinCall& call) {
  if (const std::optional<int> status = exit_status_in(call)) {
    if (Ring* ring = current_ring(); ring != nullptr && *status != 0) {
      ring->view().control_block().exit_status.store(*status & 0xff);
      record_mark_here(kExitName, ArgsBuilder().add("status", std::int64_t{*status & 0xff}));
    }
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

// The mark comes first, since the signal may end this process.
PyObject* around_kill(const BuiltinCall& call) {
  constexpr std::array kEnding{SIGKILL, SIGTERM, SIGSTOP, SIGABRT,
                               SIGSEGV, SIGBUS,  SIGHUP,  SIGQUIT};
  const std::optional<int> pid = call.count == 2 ? int_in(call.args[0]) : std::nullopt;
  const int signal = pid ? int_in(call.args[1]).value_or(0) : 0;
  if (pid && std::ranges::count(kEnding, signal) != 0) {
    ArgsBuilder args;
    record_mark_here(kSignalSentName,
                     args.add("pid", std::int64_t{*pid}).add("signal", signal_name(signal)));
  }
  return call.run();
}

PyObject* around_waitpid(const BuiltinCall& call) {
  PyObject* result = call.run();
  Ring* ring = current_ring();
  if (result == nullptr || ring == nullptr) return result;
  const int pid = int_in(PyTuple_GET_ITEM(result, 0)).value_or(0);
  const int status = int_in(PyTuple_GET_ITEM(result, 1)).value_or(0);
  if (pid == 0 || status == 0 || !(WIFEXITED(status) || WIFSIGNALED(status))) return result;
  ring->view().control_block().ring_doorbell();  // so that its ring is looked at now
  ArgsBuilder args;
  add_wait_status(args.add("pid", std::int64_t{pid}), status);
  record_mark(kProcessEndedName, args.bytes());
  return result;
}

PyObject* around_path_call(const BuiltinCall& call) {
  PyObject* given = call.count != 0 && is_recording() ? call.args[0] : nullptr;
  // Of other objects, only pathlib's are known to turn into text with no side effect.
  if (given != nullptr &&
      (PyUnicode_CheckExact(given) || std::string_view(Py_TYPE(given)->tp_name) == "PosixPath")) {
    const Owned path(PyOS_FSPath(given));
    Py_ssize_t size = 0;
    const char* text = path ? PyUnicode_AsUTF8AndSize(path.get(), &size) : nullptr;
    if (text == nullptr) drop_own_error();
    if (text != nullptr)
      native_stacks::note_path(this_thread_id(), {text, static_cast<std::size_t>(size)});
  }
  return call.run();
}

struct BuiltinHook {
  const char* module;
  const char* name;
  PyObject* (*around)(const BuiltinCall&);
  PyObject* original = nullptr;
  PyMethodDef definition{};
};

constexpr std::size_t kSignalSetters = 3;
std::array builtin_hooks{
    BuiltinHook{"_signal", "signal", around_setter},
    BuiltinHook{"faulthandler", "register", around_setter},
    BuiltinHook{"faulthandler", "enable", around_setter},
    BuiltinHook{"posix", "_exit", around_exit},
    BuiltinHook{"posix", "execv", around_exec},
    BuiltinHook{"posix", "execve", around_exec},
    BuiltinHook{"posix", "kill", around_kill},
    BuiltinHook{"posix", "killpg", around_kill},
    BuiltinHook{"posix", "waitpid", around_waitpid},
    BuiltinHook{"posix", "stat", around_path_call},
    BuiltinHook{"posix", "access", around_path_call},
    BuiltinHook{"posix", "open", around_path_call},
    BuiltinHook{"posix", "mkdir", around_path_call},
    BuiltinHook{"posix", "listdir", around_path_call},
    BuiltinHook{"posix", "scandir", around_path_call},
    BuiltinHook{"torch._C", "_set_worker_signal_handlers", around_worker_setter},
};

PyObject* enter_hook(PyObject* function, PyObject* const* args, std::size_t count,
                     PyObject* keywords) {
  const PyMethodDef* definition = reinterpret_cast<PyCFunctionObject*>(function)->m_ml;
  const BuiltinHook& hook = *std::ranges::find(
      builtin_hooks, definition, [](const BuiltinHook& one) { return &one.definition; });
  return guarded([&] {
    return hook.around({hook.original, args, PyVectorcall_NARGS(count), keywords});
  });
}

void install_hook(BuiltinHook& hook) {
  if (hook.original != nullptr) return;
  const bool is_built_in = !std::string_view(hook.module).starts_with("torch");
  const Owned module(is_built_in
                         ? PyImport_ImportModule(hook.module)
                         : Py_XNewRef(PyDict_GetItemString(PyImport_GetModuleDict(), hook.module)));
  const Owned found(module ? PyObject_GetAttrString(module.get(), hook.name) : nullptr);
  // Another tool may have put a function of its own there.
  if (!found || !PyCFunction_CheckExact(found.get())) return PyErr_Clear();
  auto* function = reinterpret_cast<PyCFunctionObject*>(found.get());
  hook.original = PyCFunction_NewEx(function->m_ml, function->m_self, function->m_module);
  if (hook.original == nullptr) return PyErr_Clear();
  // The C function stays, since the hash comes from it. With a flag that means nothing here, the
  // interpreter takes no short cut to that function, and so always comes through the hook.
  hook.definition = *function->m_ml;
  hook.definition.ml_flags |= METH_COEXIST;
  function->m_ml = &hook.definition;
  function->vectorcall = enter_hook;
}

}  // namespace

void hook_signal_setters() {
  std::ranges::for_each(std::span(builtin_hooks).first(kSignalSetters), install_hook);
}

void hook_loader_worker() { install_hook(builtin_hooks.back()); }

void hook_process_calls(PyObject* at_exit) {
  if (exit_callback == nullptr) exit_callback = Py_NewRef(at_exit);
  std::for_each(builtin_hooks.begin(), builtin_hooks.end() - 1, install_hook);
}

}  // namespace contprof
