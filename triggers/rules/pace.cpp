#include "triggers/rules/pace.h"

#include <algorithm>

namespace contprof {
namespace {

constexpr Ticks kLongestAlertPoll = ticks_from_ms(100);
// An observation is seen only once it is over, and its notice waits for a look.
constexpr Ticks kLongestNoticeWait = ticks_from_ms(250);
constexpr Ticks kBaselinePoll = ticks_from_ms(50);
// Progress, and a stop of the whole process, are only known to within a period.
constexpr Ticks kLooksPerQuietLimit = 32;

Ticks quarter_of(Ticks limit) { return std::clamp(limit / 4, kShortestPoll, kLongestAlertPoll); }

}  // namespace

Ticks calm_period(const Limits& limits) {
  Ticks period =
      std::clamp(limits.quiet / kLooksPerQuietLimit, quarter_of(limits.quiet), kLongestPoll);
  if (limits.duration != kNever) {
    period = std::min(period, std::clamp(limits.duration, kShortestPoll, kLongestNoticeWait));
  }
  return limits.has_baselines ? std::min(period, kBaselinePoll) : period;
}

Ticks alert_period(const Limits& limits) {
  return std::min(calm_period(limits), quarter_of(limits.duration));
}

}  // namespace contprof
