#pragma once

#include <algorithm>

#include "base/clock.h"

namespace contprof {

// 73 years. A damaged ring can hold any time, but sums of these still fit in nanoseconds.
inline constexpr Ticks kReach = Ticks{1} << 57;

constexpr Ticks within_reach(Ticks time) { return std::clamp(time, -kReach, kReach); }

}  // namespace contprof
