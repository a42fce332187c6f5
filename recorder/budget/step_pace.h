#pragma once

#include <algorithm>
#include <atomic>

#include "base/clock.h"

namespace contprof::budget {

// Whether steps come often enough that a switch can wait for the next.
class StepPace {
 public:
  void note_step(Ticks time) {
    const Ticks length = time - latest_.exchange(time, std::memory_order_relaxed);
    const Ticks fading = length_.load(std::memory_order_relaxed) / 16 * 15;
    length_.store(length > kLongestStep ? 0 : std::max(length, fading), std::memory_order_relaxed);
    count_.fetch_add(1, std::memory_order_relaxed);
  }

  // The time by which the next step should have come. In the past if none is expected.
  Ticks next_by() const {
    const Ticks length = length_.load(std::memory_order_relaxed);
    return length != 0 ? latest_.load(std::memory_order_relaxed) + 2 * length + kSlack : 0;
  }

  std::uint64_t count() const { return count_.load(std::memory_order_relaxed); }

 private:
  // To record a longer one whole could take a minute's budget.
  static constexpr Ticks kLongestStep = kTicksPerSecond;
  static constexpr Ticks kSlack = ticks_from_ms(50);

  std::atomic<Ticks> latest_{0};
  std::atomic<Ticks> length_{0};  // of the longer among the latest
  std::atomic<std::uint64_t> count_{0};
};

}  // namespace contprof::budget
