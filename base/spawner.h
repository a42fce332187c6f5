// A new thread gets its creator's descriptors. So one thread keeps the program's, and creates
// threads for those of ours that have left them.
#pragma once

#include <functional>

namespace contprof {

// Callers take turns, and have the program's files. Starting again does nothing.
void start_spawner();
void stop_spawner();
void forget_spawner_after_fork();

// Gives what `create` gives, or ESRCH if there is no spawner.
int call_on_spawner(const std::function<int()>& create);

}  // namespace contprof
