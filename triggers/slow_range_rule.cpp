#include "triggers/slow_range_rule.h"

#include <fmt/core.h>
#include <fnmatch.h>

namespace contprof {

std::string SlowRangeRule::describe() const {
  return fmt::format("latency_ms={:.5g}{}", to_seconds(timing().limit) * 1e3,
                     pattern_.empty() ? "" : " span=" + pattern_);
}

bool SlowRangeRule::is_broken_by(const Activity& range, Ticks duration) const {
  if (duration <= timing().limit) return false;
  // An open step may be the one that a finished loop left behind, so only its end can tell.
  if (range.category == Category::kStep && range.is_open()) return false;
  if (pattern_.empty()) {
    // Libraries put NVTX ranges around whole runs and start-ups, so those have to be named.
    return range.category != Category::kNvtx && !(from_torch(range.category) && range.inside_torch);
  }
  return range.name == pattern_ || fnmatch(pattern_.c_str(), range.name.c_str(), 0) == 0;
}

}  // namespace contprof
