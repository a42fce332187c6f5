// These let code hide its own errors, and none of the program's.
#include <opcode.h>

#include <string>

#include "python/native/cpython.h"
#include "python/native/parts.h"

namespace contprof {
namespace {

// None of this runs bytecode, in which a further exception could be raised.

// A signal handler is given the frame that it interrupted, which is also its caller.
bool is_of_signal_handler(const pybind11::object& frame) {
  const pybind11::object caller = frame.attr("f_back");
  if (caller.is_none()) return false;
  for (const pybind11::handle value : frame.attr("f_locals").attr("values")()) {
    const bool is_args = PyTuple_CheckExact(value.ptr()) && PyTuple_GET_SIZE(value.ptr()) >= 2;
    if (caller.is(is_args ? PyTuple_GET_ITEM(value.ptr(), PyTuple_GET_SIZE(value.ptr()) - 1)
                          : value))
      return true;
  }
  return false;
}

bool is_at_raise(const pybind11::object& entry) {
  const auto code = entry.attr("tb_frame").attr("f_code").attr("co_code").cast<std::string>();
  return static_cast<unsigned char>(code.at(entry.attr("tb_lasti").cast<std::size_t>())) ==
         RAISE_VARARGS;
}

bool is_interruption(const pybind11::handle& error) {
  if (PyErr_GivenExceptionMatches(error.ptr(), PyExc_Exception) == 0) return true;
  if (PyErr_GivenExceptionMatches(error.ptr(), PyExc_MemoryError) != 0) return false;
  try {
    pybind11::object innermost;
    for (pybind11::object entry = error.attr("__traceback__"); !entry.is_none();
         entry = entry.attr("tb_next")) {
      if (is_of_signal_handler(entry.attr("tb_frame"))) return true;
      innermost = entry;
    }
    // One that another thread has set is a bare class, and no statement here has raised it.
    return innermost && pybind11::len(error.attr("args")) == 0 && !is_at_raise(innermost);
  } catch (const std::exception&) {
    return false;
  }
}

struct OwnErrorsSuppressed {};

}  // namespace

void drop_own_error() {
  PyObject* type = nullptr;
  PyObject* value = nullptr;
  PyObject* traceback = nullptr;
  PyErr_Fetch(&type, &value, &traceback);
  PyErr_NormalizeException(&type, &value, &traceback);
  if (traceback != nullptr) PyException_SetTraceback(value, traceback);
  const bool is_programs = value != nullptr && is_interruption(value);
  PyErr_Restore(type, value, traceback);
  if (!is_programs) return PyErr_Clear();
  throw Interrupted();
}

void define_interruptions(pybind11::module_& module) {
  module.def("is_interruption", is_interruption);
  pybind11::class_<OwnErrorsSuppressed>(module, "suppress_own_errors", pybind11::module_local())
      .def(pybind11::init())
      .def("__enter__", [](const OwnErrorsSuppressed& /*self*/) {})
      .def("__exit__", [](const OwnErrorsSuppressed& /*self*/, const pybind11::handle& /*type*/,
                          const pybind11::handle& error, const pybind11::handle& /*traceback*/) {
        return !error.is_none() && !is_interruption(error);
      });
}

}  // namespace contprof
