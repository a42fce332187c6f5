#include "triggers/rules/cooldown.h"

#include <algorithm>

namespace contprof {
namespace {

constexpr Ticks kMuchWorse = 5;
constexpr std::uint64_t kFewestPeers = 20;
constexpr Ticks kLongestBackoff = 3600 * kTicksPerSecond;
constexpr int kMostDoublings = 12;

}  // namespace

bool Cooldown::is_cooling(Ticks time) const {
  const Ticks backoff = std::clamp(period_, kTicksPerSecond, kLongestBackoff) << doublings_;
  const Ticks quiet = doublings_ == 0 ? 0 : std::min(backoff, kLongestBackoff);
  return time - last_dump_ < std::max(period_, quiet);
}

bool Cooldown::admits(Ticks time, Ticks duration, bool is_hang) const {
  return !is_cooling(time) || duration / kMuchWorse >= worst_ || (is_hang && !dumped_hang_);
}

void Cooldown::note_dump(Ticks time, Ticks duration, bool is_hang) {
  const bool cooling = is_cooling(time);
  worst_ = cooling ? std::max(worst_, duration) : duration;
  dumped_hang_ = is_hang || (cooling && dumped_hang_);
  last_dump_ = time;
}

bool Cooldown::note_peers(std::uint64_t total, std::uint64_t breaching) {
  const bool most_breach = total >= kFewestPeers && breaching > total / 2;
  doublings_ = most_breach ? std::min(doublings_ + 1, kMostDoublings) : 0;
  return most_breach;
}

}  // namespace contprof
