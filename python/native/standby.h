#pragma once

namespace contprof {

// Lets the dump signal reach the job from a process that does not record. It starts no thread.
// Needs the GIL, and leaves no error set.
void stand_by();

}  // namespace contprof
