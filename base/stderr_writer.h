// Writes to the program's stderr, which may be closed, full, or on a disk that is stuck.
#pragma once

#include <string>

namespace contprof {

// Returns once the line is out, since the process may die next, or as soon as stderr turns out to
// be blocked. With the writer's thread the line then waits its turn. Without, it is dropped.
void write_to_stderr(std::string line);

// The thread also serves those of ours that have files of their own. Callers take turns, and have
// the program's files. Starting again does nothing.
void start_stderr_writer();
void stop_stderr_writer();

}  // namespace contprof
