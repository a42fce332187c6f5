// This finds what blocked threads wait for, from their system calls' arguments, and which processes
// are at the other end. It reads only /proc, never the program's files, which may be what hangs.
#pragma once

#include "recorder/sources/native_stacks/stacks.h"

namespace contprof::native_stacks {

// Sets the threads' waits and the capture's other processes. It takes a bounded time.
void find_wait_targets(const TargetProcess& process, CapturedStacks& capture);

// The address of the futex that the call waits on, or 0.
Word futex_of(const std::optional<Blocked>& call);
// The thread that has locked the pthread mutex that the call waits for, or 0.
std::uint32_t mutex_owner(const TargetProcess& process, const std::optional<Blocked>& call);

}  // namespace contprof::native_stacks
