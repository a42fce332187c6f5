// These helpers deal with references, the GIL and exceptions where CPython is called directly.
#pragma once

#include <Python.h>

#include <exception>
#include <memory>
#include <new>

namespace contprof {

struct DropReference {
  void operator()(PyObject* object) const { Py_DECREF(object); }
};
// A strong reference, for code that does without pybind11.
using Owned = std::unique_ptr<PyObject, DropReference>;

// Not gil_scoped_release: during shutdown, taking the GIL back ends a daemon thread by
// unwinding it, and from inside a destructor that would abort the process.
template <typename Body>
void without_gil(Body body) {
  std::exception_ptr error;
  PyThreadState* state = PyEval_SaveThread();
  try {
    body();
  } catch (const std::exception&) {
    error = std::current_exception();
  }
  PyEval_RestoreThread(state);
  if (error) std::rethrow_exception(error);
}

// An exception can come out of our code without being ours: a signal handler, or another thread,
// can raise one between any two instructions. It belongs to the program, and must reach it.
// Interrupted is thrown while such an exception is set.
struct Interrupted {};

// Clears the error that is set, or throws Interrupted.
void drop_own_error();

// Keeps the C++ exceptions that are possible here from reaching the interpreter.
template <typename Body>
PyObject* guarded(Body body) {
  try {
    return body();
  } catch (const std::bad_alloc&) {
    return PyErr_NoMemory();
  } catch (const Interrupted&) {
    return nullptr;
  }
}

template <typename Function>
PyCFunction as_method(Function* function) {
  return reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(function));
}

}  // namespace contprof
