// A TimingQueue brings the time of each step and span to the slowdown rule. Writers never wait, and
// overwrite what was not taken in time, which leaves a fair sample.
#pragma once

#include <algorithm>
#include <vector>

#include "base/clock.h"
#include "recorder/event.h"
#include "recorder/pace/sizes.h"
#include "recorder/ring/shared_bytes.h"

namespace contprof {

struct TimedRange {
  Ticks start = 0;
  Ticks end = 0;
  std::uint64_t number = 0;
  pace::Size size{};
  std::array<char, 16> phase{};  // its argument of that name
  std::uint32_t name_id = 0;
  Category category = Category::kStep;
  bool is_request = false;
  std::uint16_t lap = 0;  // of the queue
};

class TimingQueue {
 public:
  void add(TimedRange range) {
    const std::uint64_t place = next_.fetch_add(1, kRelaxed);
    range.lap = lap_of(place);
    cells_[place % kCells].try_store(range);
  }

  // For one thread.
  std::vector<TimedRange> take_all() {
    std::vector<TimedRange> taken;
    const std::uint64_t end = next_.load(kRelaxed);
    for (taken_ = std::max(taken_ + kCells, end) - kCells; taken_ < end; ++taken_) {
      const std::optional<TimedRange> range = cells_[taken_ % kCells].try_load();
      if (range && range->lap == lap_of(taken_)) taken.push_back(*range);
    }
    return taken;
  }

 private:
  static constexpr std::uint64_t kCells = 1024;
  static std::uint16_t lap_of(std::uint64_t place) {
    return static_cast<std::uint16_t>(place / kCells);
  }

  std::atomic<std::uint64_t> next_{0};
  std::array<Published<TimedRange>, kCells> cells_{};
  std::uint64_t taken_ = 0;
};

}  // namespace contprof
