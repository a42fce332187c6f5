#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <string>
#include <utility>

#include "recorder/ring/duration_history.h"
#include "triggers/rules/rule.h"
#include "triggers/rules/selection.h"

namespace contprof {

// trigger_on(outliers=...).
class UnusualRangeRule final : public Rule {
 public:
  UnusualRangeRule(double factor, Ticks after, Ticks cooldown, std::string pattern)
      : Rule({DurationHistory::kSmallestExcess, after, cooldown}),
        factor_(factor),
        selection_(std::move(pattern)) {}

  Measure measure() const override { return Measure::kDurationForName; }
  std::string describe() const override {
    return fmt::format("outliers={:.5g}{}", factor_, selection_.suffix());
  }
  Ticks limit_for(const Activity& range) const override {
    const auto [usual, ceiling] = range.baseline;
    if (ceiling == 0 || !selection_.has(range) || is_open_step(range)) return kNever;
    return std::max(ticks_from_seconds(to_seconds(usual) * factor_), ceiling);
  }

 private:
  double factor_;
  Selection selection_;
};

}  // namespace contprof
