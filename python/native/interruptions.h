// An exception can come out of our code without being ours: a signal handler, or another thread,
// can raise one between any two instructions. It belongs to the program, and must reach it.
#pragma once

#include <Python.h>

namespace contprof {

// Thrown while such an exception is set.
struct Interrupted {};

// Clears the error that is set, or throws Interrupted.
void drop_own_error();

}  // namespace contprof
