// LLVM, which Triton and others link, takes SIGUSR2 for a request to end. Its handler puts back
// the action that it once saw for each of a dozen signals, and then raises the signal again.
// That drops the handlers that the program has set since. For faults, what it saw can be its own
// handler for a compilation that is long over, which turns the next fault into an endless loop.
#pragma once

#include <csignal>

namespace contprof {

// By its flags, since LLVM is linked into libraries of any name.
bool is_llvms(const struct sigaction& action);

// Remembers how faults are handled. Callers take turns.
void note_fault_handlers();
// Puts that back where LLVM has left its stale handler. Safe in a signal handler.
void mend_fault_handlers();

}  // namespace contprof
