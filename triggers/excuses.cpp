#include "triggers/excuses.h"

#include <algorithm>

namespace contprof {
namespace {

constexpr std::size_t kRemembered = 256;

Interval overlap(Interval a, Interval b) {
  return {std::max(a.start, b.start), std::min(a.end, b.end)};
}

Ticks length(Interval interval) { return std::max<Ticks>(interval.end - interval.start, 0); }

}  // namespace

void Excuses::begin(Ticks time) {
  if (depth_++ != 0) return;
  if (intervals_.size() == kRemembered) intervals_.pop_front();
  intervals_.push_back({time, kNever});
}

void Excuses::end(Ticks time) {
  if (depth_ > 0 && --depth_ == 0) intervals_.back().end = time;
}

Ticks Excuses::unexcused(Interval range, Interval also) const {
  Ticks left = length(range) - length(overlap(range, also));
  for (const Interval& interval : intervals_) {
    const Interval excused = overlap(range, interval);
    left -= length(excused) - length(overlap(excused, also));
  }
  return left;
}

}  // namespace contprof
