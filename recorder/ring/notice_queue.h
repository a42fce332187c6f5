// A NoticeQueue is how sources tell triggers about slow work that has ended.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.h"
#include "recorder/event.h"

namespace contprof {

class DurationHistory;
class TimingQueue;

// What the recent ranges of one name were like. The times are 0 if there were too few to tell.
struct Baseline {
  Ticks usual = 0;
  Ticks ceiling = 0;  // their natural spread reaches this far
  std::uint64_t count = 0;
};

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
  Baseline baseline{};        // only while a rule wants it
  bool has_more_ops = false;  // a step that recorded far more than the one before it
  // These three are for open ranges.
  Ticks advanced = 0;    // its last known progress, or its start
  bool in_task = false;  // the rest of its thread's work is not its own
  bool has_left_loop = false;
  // Routines sets the rest, for rules that have no fixed limit.
  bool is_part = false;      // of a step, which is judged in its place
  bool is_expected = false;  // to be slow, as in an evaluation or a compilation
  Ticks routine = 0;         // up to this length it is a pause that recurs
  Ticks quiet_limit = kNever;

  bool is_open() const { return (flags & kUnfinished) != 0; }
};
using Activity = BasicActivity<std::string>;
using ActivityView = BasicActivity<std::string_view>;

// Many producers, one consumer, no order. Cells are independent, so a producer that stalls
// while filling one holds up nobody.
class NoticeQueue {
 public:
  // A plain op that is shorter than this is of no interest to rules.
  Ticks op_threshold() const { return op_threshold_.load(std::memory_order_relaxed); }
  // Ranges shorter than this are of no interest, unless they are unusual for their name.
  Ticks threshold() const { return threshold_.load(std::memory_order_relaxed); }
  // Null unless durations are being kept.
  DurationHistory* history() const { return history_.load(std::memory_order_acquire); }
  // Null unless a rule looks for slowdowns. Then there is a history too.
  TimingQueue* timings() const { return timings_.load(std::memory_order_acquire); }
  bool wants_nonfinite() const { return wants_nonfinite_.load(std::memory_order_relaxed); }
  bool traces_ops() const { return traces_ops_.load(std::memory_order_relaxed); }

  // These five are the consumer's.
  void set_threshold(Ticks ticks);
  void keep_history(bool on);
  void keep_timings(bool on);
  void want_nonfinite(bool on) { wants_nonfinite_.store(on, std::memory_order_relaxed); }
  // While on, every op takes the slow path, which finds the task that ran it.
  void trace_ops(bool on);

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

  std::atomic<Ticks> op_threshold_{kNever};
  std::atomic<Ticks> threshold_{kNever};
  std::atomic<DurationHistory*> history_{nullptr};
  std::atomic<bool> traces_ops_{false};
  std::atomic<bool> wants_nonfinite_{false};
  std::atomic<TimingQueue*> timings_{nullptr};
  // These outlive their use, as a writer may be in them.
  std::shared_ptr<DurationHistory> kept_history_;
  std::shared_ptr<TimingQueue> kept_timings_;
  alignas(64) std::atomic<std::uint32_t> next_{0};
  std::array<Cell, 512> cells_;
};

}  // namespace contprof
