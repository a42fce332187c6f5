// A DurationHistory keeps how long the latest ranges of each name took, in a fixed amount of
// memory.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string_view>

#include "recorder/ring/notice_queue.h"

namespace contprof {

// Any thread may use it, with no lock. Threads that race lose a duration, or give one to the
// name that has just taken over a row; a baseline ignores one stray value.
class DurationHistory {
 public:
  // No range is unusual unless it takes this much longer than is usual.
  static constexpr Ticks kSmallestExcess = ticks_from_ms(30);

  static constexpr bool covers(Category category) {
    return traits(category).timed && category != Category::kOp;
  }

  // Adds a range that ended at `time`. Returns the baseline before it, if it is above that.
  Baseline add(Category category, std::string_view name, Ticks duration, Ticks time);
  Baseline baseline(Category category, std::string_view name) const;

 private:
  static constexpr std::size_t kKept = 128;
  static constexpr std::size_t kWays = 8;
  static constexpr std::size_t kRows = 1024;

  struct Row {
    std::atomic<std::uint64_t> key{0};
    std::atomic<std::uint64_t> count{0};
    std::atomic<Ticks> last_used{0};
  };

  // kRows if there is none.
  std::size_t find(std::uint64_t key) const;
  std::size_t claim(std::uint64_t key, Ticks time);
  // Nothing if `duration` is plainly within it, which is much quicker to tell.
  Baseline baseline_for(std::size_t row, Ticks duration) const;

  std::array<Row, kRows> rows_;
  std::array<std::array<std::atomic<float>, kKept>, kRows> durations_{};
};

}  // namespace contprof
