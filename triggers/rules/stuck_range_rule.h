#pragma once

#include <fmt/core.h>

#include <string>
#include <utility>

#include "triggers/rules/rule.h"
#include "triggers/rules/selection.h"

namespace contprof {

// trigger_on(stall_s=...).
class StuckRangeRule final : public Rule {
 public:
  StuckRangeRule(const RuleTiming& timing, std::string pattern)
      : Rule(timing), selection_(std::move(pattern)) {}

  Measure measure() const override { return Measure::kTimeWithoutProgress; }
  std::string describe() const override {
    return fmt::format("stall_s={:.5g}{}", to_seconds(timing().limit), selection_.suffix());
  }
  Ticks limit_for(const Activity& range) const override {
    return selection_.has(range) && range.is_open() ? timing().limit : kNever;
  }

 private:
  Selection selection_;
};

}  // namespace contprof
