// How sources tell triggers about slow work that has ended.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "recorder/clock.h"
#include "recorder/event.h"

namespace contprof {

// A range as triggers see it, whether it is open or has ended.
template <typename Text>
struct BasicActivity {
  Category category = Category::kSpan;
  Flags flags = 0;
  bool inside_torch = false;  // an op or annotation encloses it
  std::uint32_t tid = 0;
  Ticks start = 0;
  Ticks end = 0;  // for an open range, when it was seen
  std::uint64_t number = 0;
  Text name;
  Text args;

  bool is_open() const { return (flags & kUnfinished) != 0; }
};
using Activity = BasicActivity<std::string>;
using ActivityView = BasicActivity<std::string_view>;

// Many producers, one consumer, no order. Cells are independent, so a producer that stalls
// while filling one holds up nobody.
class NoticeQueue {
 public:
  // Ranges shorter than this are of no interest.
  Ticks threshold() const { return threshold_.load(std::memory_order_relaxed); }
  void set_threshold(Ticks ticks) { threshold_.store(ticks, std::memory_order_relaxed); }

  // False if there is no room. Takes no lock and allocates nothing.
  bool post(const ActivityView& activity);
  std::vector<Activity> take_all();

 private:
  enum class State : std::uint8_t { kEmpty, kFilling, kFull };
  struct Cell {
    std::atomic<State> state{State::kEmpty};
    ActivityView activity;
    std::array<char, 512> text{};
  };

  std::atomic<Ticks> threshold_{kNever};
  alignas(64) std::atomic<std::uint32_t> next_{0};
  std::array<Cell, 512> cells_;
};

}  // namespace contprof
