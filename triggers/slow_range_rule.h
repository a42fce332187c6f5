#pragma once

#include <string>
#include <utility>

#include "triggers/rule.h"

namespace contprof {

// trigger_on(latency_ms=...).
class SlowRangeRule final : public Rule {
 public:
  // `pattern` is a name or a shell wildcard. Empty watches all but NVTX and nested torch ranges.
  SlowRangeRule(const RuleTiming& timing, std::string pattern)
      : Rule(timing), pattern_(std::move(pattern)) {}

  std::string_view kind() const override { return "latency"; }
  std::string describe() const override;
  bool is_broken_by(const Activity& range, Ticks duration) const override;

 private:
  std::string pattern_;
};

}  // namespace contprof
