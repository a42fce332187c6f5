#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "base/background.h"

namespace contprof {

// Lets threads ask a source's own thread to flush, and wait a bounded time for it.
class FlushRequest {
 public:
  bool ask(BackgroundThread& thread, Ticks deadline) {
    const std::uint64_t ticket = asked_.fetch_add(1) + 1;
    thread.wake();
    while (answered_.load() < ticket) {
      if (now() >= deadline) return false;
      // The bell wakes one waiter, which may be another asker, so look again soon.
      answer_.wait_until(std::min(deadline, now() + ticks_from_ms(2)));
    }
    return true;
  }

  // On the source's thread. Calls `flush` if anyone has asked since it last did.
  template <typename Flush>
  void serve(Flush flush) {
    const std::uint64_t ticket = asked_.load();
    if (ticket == answered_.load()) return;
    flush();
    answered_.store(ticket);
    answer_.ring();
  }

 private:
  std::atomic<std::uint64_t> asked_{0};
  std::atomic<std::uint64_t> answered_{0};
  Bell answer_;
};

}  // namespace contprof
