// ExemptIntervals are the times that the program spent inside expect_slow(), on any thread.
#pragma once

#include <algorithm>
#include <deque>
#include <vector>

#include "base/clock.h"

namespace contprof {

struct Interval {
  Ticks start = 0;
  Ticks end = 0;

  Ticks length() const { return std::max<Ticks>(end - start, 0); }
  Interval within(Interval other) const {
    return {std::max(start, other.start), std::min(end, other.end)};
  }
};

class ExemptIntervals {
 public:
  void begin(Ticks time);
  void end(Ticks time);
  bool is_in_force() const { return depth_ > 0; }

  // How much of `range` lies neither in those times nor in `also`.
  Ticks counted_time(Interval range, std::vector<Interval> also = {}) const;

 private:
  int depth_ = 0;
  std::deque<Interval> intervals_;  // the latest ones; disjoint
};

}  // namespace contprof
