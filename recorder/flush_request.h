#pragma once

#include <atomic>
#include <cstdint>

#include "recorder/background.h"

namespace contprof {

// Lets one thread at a time ask a source's own thread to flush, and wait a bounded time for it.
class FlushRequest {
 public:
  bool ask(BackgroundThread& thread, Ticks deadline) {
    const std::uint64_t ticket = asked_.fetch_add(1) + 1;
    thread.wake();
    while (answered_.load() < ticket) {
      if (!answer_.wait_until(deadline)) return false;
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
