#pragma once

#include <string>
#include <utility>

#include "triggers/rules/rule.h"
#include "triggers/rules/selection.h"

namespace contprof {

// trigger_on(latency_ms=...).
class SlowRangeRule final : public Rule {
 public:
  // `shorthand` is the option, such as ttft_ms, that stands for both the limit and the pattern.
  SlowRangeRule(const RuleTiming& timing, std::string pattern, std::string shorthand = {})
      : Rule(timing), selection_(std::move(pattern)), shorthand_(std::move(shorthand)) {}

  Measure measure() const override { return Measure::kDuration; }
  std::string describe() const override;
  Ticks limit_for(const Activity& range) const override;

 private:
  Selection selection_;
  std::string shorthand_;
};

}  // namespace contprof
