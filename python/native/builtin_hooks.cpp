#include "python/native/builtin_hooks.h"

#include <array>
#include <climits>

#include "python/native/events.h"
#include "python/native/owned.h"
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

}  // namespace

void hook_signal_setters() { install_hooks<0, 1, 2>(); }

void hook_exits(PyObject* at_exit) {
  if (exit_callback == nullptr) exit_callback = Py_NewRef(at_exit);
  install_hooks<3, 4, 5>();
}

}  // namespace contprof
