#pragma once

#include <fmt/core.h>

#include <string>

#include "triggers/rules/rule.h"

namespace contprof {

inline constexpr Ticks kDefaultCollectiveLimit = 60 * kTicksPerSecond;

// trigger_on(collective_timeout_s=...). A limit of kNever turns the default one off.
class CollectiveRule final : public Rule {
 public:
  explicit CollectiveRule(Ticks limit) : Rule({limit, 0, 0}) {}

  Measure measure() const override { return Measure::kTimeInCollective; }
  std::string describe() const override {
    if (timing().limit == kNever) return "collective_timeout_s=off";
    return fmt::format("collective_timeout_s={:.5g}", to_seconds(timing().limit));
  }
  Ticks limit_for(const Activity& range) const override {
    return range.category == Category::kCollective ? timing().limit : kNever;
  }
};

}  // namespace contprof
