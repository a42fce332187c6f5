// A ClockMap turns CUPTI's times into ticks, by interpolating between readings of both clocks.
// CUPTI's is the wall clock, or whichever the last profiler registered, in a unit that it does not
// tell.
#pragma once

#include <cstdint>
#include <vector>

#include "base/clock.h"

namespace contprof::cuda {

class ClockMap {
 public:
  // CUPTI's clock showed `theirs` at some time from `before` to `after`.
  struct Reading {
    Ticks before = 0;
    std::uint64_t theirs = 0;
    Ticks after = 0;
  };

  void add(const Reading& reading);
  Ticks to_ticks(std::uint64_t theirs) const;

 private:
  struct Point {
    std::uint64_t theirs = 0;
    Ticks ours = 0;
    double rate = 1.0 / kTickNs;  // in ticks for each of their units, from here on
  };

  bool is_too_soon(Ticks time) const;

  std::vector<Point> points_;  // in order, on both clocks
};

}  // namespace contprof::cuda
