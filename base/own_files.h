// A descriptor table for one thread alone. There we can neither take a number that the program
// counts on nor touch one of its files, and it cannot close ours or pass them to a child.
#pragma once

namespace contprof {

enum class Stderr : bool { kDrop, kKeep };

// Gives the calling thread a table with nothing of the program's in it. Before Linux 5.9 a
// container may forbid that, and the thread then goes on sharing the program's.
void take_own_files(Stderr with_stderr = Stderr::kDrop);
bool has_own_files();

// Whether the program's descriptor 2 is a stderr, and not a file that merely got that number.
bool has_stderr();

}  // namespace contprof
