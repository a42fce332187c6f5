#include "python/native/events.h"

#include <array>

#include "python/native/tasks.h"
#include "python/native/values.h"
#include "recorder/ring/current.h"
#include "recorder/ring/span.h"
#include "recorder/ring/writer.h"

namespace contprof {
namespace {

template <typename Record>
PyObject* if_recording(PyObject* name, const VectorCall& call, Record record) {
  if (!is_recording()) Py_RETURN_NONE;
  return guarded([&] {
    std::string storage;
    ArgsBuilder args;
    call.add_other_keywords(args);
    record(text_of(name, storage), finished(args));
    advance_task();
    Py_RETURN_NONE;
  });
}

PyObject* call_step(PyObject* /*module*/, PyObject* /*unused*/) {
  record_step();
  advance_task();
  Py_RETURN_NONE;
}

PyObject* call_mark(PyObject* /*module*/, PyObject* const* args, Py_ssize_t count,
                    PyObject* keywords) {
  VectorCall call(args, count, keywords);
  PyObject* name = call.take(0, "name");
  if (!call.check(1, "mark(name, **args)")) return nullptr;
  return if_recording(name, call, record_mark);
}

PyObject* call_observe(PyObject* /*module*/, PyObject* const* args, Py_ssize_t count,
                       PyObject* keywords) {
  VectorCall call(args, count, keywords);
  PyObject* name = call.take(0, "name");
  PyObject* ms = call.take(1, "ms");
  if (!call.check(2, "observe(name, ms=..., **args)")) return nullptr;
  return if_recording(name, call, [ms](std::string_view text, std::string_view packed) {
    record_observation(text, number_of(ms).value_or(-1), packed);
  });
}

PyObject* call_counter(PyObject* /*module*/, PyObject* const* args, Py_ssize_t count,
                       PyObject* keywords) {
  VectorCall call(args, count, keywords);
  PyObject* name = call.take(0, "name");
  PyObject* value = call.take(1, "value");
  if (!call.check(call.has_other_keywords() ? -1 : 2, "counter(name, value)")) return nullptr;
  return if_recording(name, call, [value](std::string_view text, std::string_view /*args*/) {
    record_counter(text, number_of(value));
  });
}

}  // namespace

bool add_event_functions(PyObject* module) {
  constexpr int kFast = METH_FASTCALL | METH_KEYWORDS;
  static std::array<PyMethodDef, 6> functions{{
      {"step", call_step, METH_NOARGS,
       "step()\n--\n\nEnd this thread's iteration and begin its next."},
      {"mark", as_method(call_mark), kFast,
       "mark(name, **args)\n--\n\nNote that something happened now."},
      {"observe", as_method(call_observe), kFast,
       "observe(name, ms, **args)\n--\n\nReport a latency measured elsewhere. Rules see it."},
      {"counter", as_method(call_counter), kFast, "counter(name, value)\n--\n\nRecord a number."},
      {"describe_bytecode", describe_bytecode, METH_VARARGS, nullptr},
      {},
  }};
  static constexpr HostLanguage kPython{note_step_site, is_in_step_loop, credit_running_task};
  if (!prepare_tasks()) return false;
  host_language.store(&kPython);
  return PyModule_AddFunctions(module, functions.data()) == 0;
}

}  // namespace contprof
