// A Pace follows how long the ranges of one name take for their size, in fixed space, and tells
// when they have lastingly become slower.
//
// 1. Each range's time is divided by what is expected for its size. A new size is learnt from its
//    first five ranges, but may take longer than a known one only by being larger.
// 2. Ranges are averaged in blocks of at least 16 and 0.8 s, without the slowest. For noisy work,
//    blocks are also joined by 4 and by 16.
// 3. The usual is the median of all earlier blocks. After eight it can only fall, so a drift does
//    not drag it along.
// 4. There is a change once the median of the last four blocks is above the usual by the rule's
//    share, and by 3.5 times their noise. Each of the four has to be above it too.
#pragma once

#include <deque>
#include <map>
#include <optional>

#include "recorder/pace/onset.h"
#include "recorder/ring/timing_queue.h"
#include "triggers/rules/exempt_intervals.h"

namespace contprof {

class Pace {
 public:
  struct Change {
    double ratio = 1;  // to the usual
    double peak = 1;   // the same of the slowest recent block
    double ms = 0;     // that a range takes now
    pace::Onset onset;
  };

  // True if that ends a block. Only then do the answers below change.
  bool add(const TimedRange& range);
  // Nothing unless they are slower by at least this share, and by more than chance would make them.
  std::optional<Change> change(double share) const;
  // Whether the latest blocks are that much slower, and too few as yet to be a change.
  bool is_slowing(double share) const;

  // The time of the latest blocks, if they show the usual better than the last sample does.
  std::optional<Interval> time_to_sample() const;
  void note_sample();
  Ticks last_end() const { return block_.end; }
  bool has_blocks() const { return !levels_.empty(); }

 private:
  // A SizeClass is the time that is expected of ranges of about one size.
  struct SizeClass {
    std::vector<double> first;  // their times, until there are enough for a median
    double time = 0;
    double amount = 0;
    double count = 0;
    double in_block = 0;
    std::uint64_t last_block = 0;  // that had one
    bool is_fixed = false;
    bool is_sampled = false;
  };
  // A Tier judges blocks of one length.
  struct Tier {
    std::deque<double> recent;
    std::vector<double> past;  // an even sample of all the others
    std::uint64_t aged = 0;
    std::uint64_t stride = 1;
    std::deque<double> jumps;  // from one to the next, as shares
    double usual = 0;

    void add(double value);
    double level() const { return pace::median({recent.begin(), recent.end()}); }
  };
  struct Block {
    pace::Level level{.count = 0};
    Ticks end = 0;
    double time = 0;
    double expected = 0;
    std::pair<double, double> slowest{};  // its time, and what was expected
    double clipped = 0;                   // the sum of the ratios, without pauses
    double jumps = 0;
    double last_ratio = 0;
  };

  // Nothing while that size is being learnt.
  std::optional<double> expected_time(const pace::Size& size, double time);
  void begin_class(SizeClass& sizes, const pace::Size& size) const;
  void end_block();
  // The recent blocks, and those before them that are like them.
  Interval steady_time() const;

  std::map<std::uint32_t, SizeClass> classes_;
  Block block_;
  double typical_ = 1;  // the ratio of time to expected time, of late
  double ms_ = 0;
  double error_of_sizes_ = 0;
  std::deque<double> block_errors_;  // from the scatter within each
  std::array<Tier, 3> tiers_;        // each with blocks four times as long as the one before
  std::uint64_t blocks_ = 0;
  std::vector<pace::Level> levels_;  // the whole past, ever coarser with age
  double sampled_level_ = 0;
  Ticks sampled_length_ = 0;
  std::size_t unsampled_blocks_ = 0;  // in a row, that are mostly of sizes which the sample lacks
};

}  // namespace contprof
