// These add span, step, observe, mark and counter to the module. Programs call those in their
// hottest loops, so they use CPython's own calling convention, which costs a fraction of
// pybind11's.
#pragma once

#include <Python.h>

#include <cstdint>
#include <new>

#include "python/native/cpython.h"

namespace contprof {

// Both return false with a Python error set.
bool add_span_type(PyObject* module);
bool add_event_functions(PyObject* module);

// The rest tell a step that hangs from the one that a finished loop left open, by where its thread
// is.

// _native.describe_bytecode(opcodes, stdlib_folder). Until then, no thread is in a loop.
PyObject* describe_bytecode(PyObject* module, PyObject* args);

// While this code is on the calling thread's stack, it is in its loop. Null for none.
void note_training_code(PyObject* code);

// See HostLanguage.
void note_step_site(std::uint32_t slot);
bool is_in_step_loop(std::uint32_t slot);

}  // namespace contprof
