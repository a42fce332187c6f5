// Safe in a signal handler, and on memory that processes share.
#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <climits>
#include <cstdint>
#include <ctime>

#include "base/clock.h"

namespace contprof {

inline timespec to_timespec(Ticks time) {
  return {time / kTicksPerSecond, time % kTicksPerSecond * kTickNs};
}

// Returns once `word` differs from `seen`, after `patience`, or for no reason.
inline void wait_for_change(std::atomic<std::uint32_t>& word, std::uint32_t seen, Ticks patience) {
  const timespec limit = to_timespec(patience);
  syscall(SYS_futex, &word, FUTEX_WAIT, seen, &limit, nullptr, 0);
}

inline void change_and_wake(std::atomic<std::uint32_t>& word) {
  word.fetch_add(1);
  syscall(SYS_futex, &word, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

}  // namespace contprof
