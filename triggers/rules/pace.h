// How often the watching thread looks. Each wake-up costs tens of microseconds, which count
// against max_overhead, so it looks as seldom as the rules allow.
#pragma once

#include "base/clock.h"

namespace contprof {

inline constexpr Ticks kShortestPoll = ticks_from_ms(10);
inline constexpr Ticks kLongestPoll = kTicksPerSecond;

// The shortest limit of each kind, or kNever.
struct Limits {
  Ticks duration = kNever;
  Ticks quiet = kNever;  // of stalls and collectives
  bool has_baselines = false;
};

// Work that begins just after a look cannot be late before the next, which can then tell when it
// will be. So the looks in between are only for work that is about to break a rule.
Ticks calm_period(const Limits& limits);
// While trouble is under way, or suspected.
Ticks alert_period(const Limits& limits);

}  // namespace contprof
