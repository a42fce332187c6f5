// This gives C++ the running interpreter's layout, which only C can take from CPython's headers.
#pragma once

#include "recorder/sources/python/interpreter_layout.h"

#ifdef __cplusplus
extern "C" {
#endif

// Needs the GIL. Returns null, or why this interpreter cannot be sampled.
const char* contprof_describe_interpreter(struct InterpreterLayout* layout);

#ifdef __cplusplus
}
#endif
