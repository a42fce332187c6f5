#include "recorder/sources/cuda/clock_map.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace contprof::cuda {
namespace {

constexpr std::size_t kMostPoints = 1024;
constexpr Ticks kUsualSpacing = ticks_from_ms(100);
constexpr Ticks kLeastSpacing = ticks_from_ms(0.5);
constexpr Ticks kLeastJump = ticks_from_ms(0.1);

}  // namespace

// Points that are close together give a noisy rate, which must not be carried far. So the spacing
// starts small, and doubles.
bool ClockMap::is_too_soon(Ticks time) const {
  const Ticks known_for = points_.back().ours - points_.front().ours;
  return time - points_.back().ours < std::clamp(known_for, kLeastSpacing, kUsualSpacing);
}

void ClockMap::add(const Reading& reading) {
  const Ticks expected = to_ticks(reading.theirs);
  // While the line fits it is kept, so that the noise of a reading does not bend it.
  const bool fits = reading.before <= expected && expected <= reading.after;
  Point point{reading.theirs, fits ? expected : std::midpoint(reading.before, reading.after)};
  if (points_.empty()) {
    if (fits) point.theirs -= point.theirs % kTickNs;
    return points_.push_back(point);
  }

  Point& last = points_.back();
  const Ticks elapsed = point.ours - last.ours;
  const Ticks miss = std::max(reading.before - expected, expected - reading.after);
  point.rate = last.rate;
  // One point does not tell the rate yet. Later, a large miss means that the clock was set.
  if (point.theirs < last.theirs || (points_.size() > 1 && miss > kLeastJump + elapsed / 500)) {
    points_ = {point};
    return;
  }
  if (point.theirs == last.theirs || is_too_soon(point.ours)) return;
  if (fits) {
    // Flooring lost a part of a tick, which would add up from point to point.
    point.theirs = last.theirs + std::llround(static_cast<double>(elapsed) / last.rate);
  } else {
    point.rate = static_cast<double>(elapsed) / static_cast<double>(point.theirs - last.theirs);
    last.rate = point.rate;
  }
  if (points_.size() == kMostPoints) points_.erase(points_.begin());
  points_.push_back(point);
}

Ticks ClockMap::to_ticks(std::uint64_t theirs) const {
  if (points_.empty()) return static_cast<Ticks>(theirs / kTickNs);
  // Nearly all times are recent.
  auto from = points_.end() - 1;
  while (theirs < from->theirs && from != points_.begin()) --from;
  const double ticks =
      static_cast<double>(static_cast<std::int64_t>(theirs - from->theirs)) * from->rate;
  constexpr auto kFar = static_cast<double>(kNever);
  if (ticks >= 0 && ticks < kFar) [[likely]]
    return from->ours + static_cast<Ticks>(ticks);
  return from->ours + static_cast<Ticks>(std::floor(std::clamp(ticks, -kFar, kFar)));
}

}  // namespace contprof::cuda
