// Parking holds the program's threads still while a fatal signal waits for its dump. Without us
// they would be dead by then, so they must not commit work, exit or call exec. All of this is safe
// in a signal handler.
#pragma once

#include <cstdint>

#include "base/clock.h"

namespace contprof::native_stacks {

// All but the caller and the recorder's own, until unpark_threads() or `deadline`. The caller is
// in the handler of `signal`, and callers take turns.
void park_threads(int signal, Ticks deadline);
void unpark_threads();
// A thread can be parked while it holds a lock that the dump needs, such as one of malloc's. If
// one of the recorder's threads is waiting for a lock, this lets those that were parked while they
// ran go on until it is free, for at most a few milliseconds. It is as if they had been parked that
// much later. The thread that parked them calls it from time to time.
void release_needed_lock();
// Whether this thread of the program's is being held.
bool is_parked(std::uint32_t tid);
void forget_parking_after_fork();

}  // namespace contprof::native_stacks
