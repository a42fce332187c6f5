// span, step, observe, mark and counter. Programs call these in their hottest loops, so they
// use CPython's own calling convention, which costs a fraction of pybind11's.
#pragma once

#include <Python.h>

#include <new>

#include "python/native/interruptions.h"

namespace contprof {

// Both return false with a Python error set.
bool add_span_type(PyObject* module);
bool add_event_functions(PyObject* module);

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
