// Tells a step that hangs from the one that a finished loop left open, by where its thread is.
#pragma once

#include <Python.h>

#include <cstdint>

namespace contprof {

// _native.describe_bytecode(opcodes, stdlib_folder). Until then, no thread is in a loop.
PyObject* describe_bytecode(PyObject* module, PyObject* args);

// See HostLanguage.
void note_step_site(std::uint32_t slot);
bool is_in_step_loop(std::uint32_t slot);

}  // namespace contprof
