// These add to a capture of native stacks what only the interpreter knows: who holds the lock that
// a thread waits for, whom it joins, what it is handling, and where forked children are.
#pragma once

#include "recorder/sources/native_stacks/stacks.h"
#include "recorder/sources/python/interpreter_reader.h"

namespace contprof {

void inspect_interpreter(InterpreterReader& reader, native_stacks::CapturedStacks& capture);

// A child inherits its parent's locks without the threads that hold them, so it gets a note of
// those. This is for the thread that is about to fork. Without a reader there is no note.
void note_threads_before_fork(InterpreterReader* reader);
void adopt_threads_after_fork();

}  // namespace contprof
