#include "triggers/rules/slow_range_rule.h"

#include <fmt/core.h>

namespace contprof {

std::string SlowRangeRule::describe() const {
  const double ms = to_seconds(timing().limit) * 1e3;
  if (!shorthand_.empty()) return fmt::format("{}={:.5g}", shorthand_, ms);
  return fmt::format("latency_ms={:.5g}{}", ms, selection_.suffix());
}

Ticks SlowRangeRule::limit_for(const Activity& range) const {
  return selection_.has(range) && !is_open_step(range) ? timing().limit : kNever;
}

}  // namespace contprof
