#pragma once

#include <Python.h>

#include <exception>

namespace contprof {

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

}  // namespace contprof
