#pragma once

#include <deque>

#include "recorder/clock.h"

namespace contprof {

struct Interval {
  Ticks start = 0;
  Ticks end = 0;
};

// The times that the program spent inside expect_slow(), on any thread.
class Excuses {
 public:
  void begin(Ticks time);
  void end(Ticks time);

  // How much of `range` lies neither in those times nor in `also`.
  Ticks unexcused(Interval range, Interval also) const;

 private:
  int depth_ = 0;
  std::deque<Interval> intervals_;  // the latest ones; disjoint
};

}  // namespace contprof
