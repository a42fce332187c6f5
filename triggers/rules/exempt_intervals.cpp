#include "triggers/rules/exempt_intervals.h"

namespace contprof {
namespace {

constexpr std::size_t kRemembered = 256;

}  // namespace

void ExemptIntervals::begin(Ticks time) {
  if (depth_++ != 0) return;
  if (intervals_.size() == kRemembered) intervals_.pop_front();
  intervals_.push_back({time, kNever});
}

void ExemptIntervals::end(Ticks time) {
  if (depth_ > 0 && --depth_ == 0) intervals_.back().end = time;
}

Ticks ExemptIntervals::counted_time(Interval range, std::vector<Interval> also) const {
  for (auto at = intervals_.rbegin(); at != intervals_.rend() && at->end > range.start; ++at) {
    also.push_back(*at);
  }
  std::sort(also.begin(), also.end(), [](Interval a, Interval b) { return a.start < b.start; });
  Ticks left = range.length();
  for (const Interval& interval : also) {
    left -= interval.within(range).length();
    range.start = std::max(range.start, interval.end);
  }
  return left;
}

}  // namespace contprof
