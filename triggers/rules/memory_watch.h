// A MemoryWatch decides when memory is near enough to its limit for a dump. It has no thread, lock
// or clock of its own.
#pragma once

#include <map>
#include <optional>

#include "recorder/memory/readings.h"
#include "triggers/rules/rule.h"

namespace contprof {

// This rule is trigger_on(memory=...).
class NearLimitRule final : public Rule {
 public:
  NearLimitRule(double percent, Ticks cooldown) : Rule({kNever, 0, cooldown}), percent_(percent) {}

  double share() const { return percent_ / 100; }
  Measure measure() const override { return Measure::kMemory; }
  std::string describe() const override;
  Ticks limit_for(const Activity& /*range*/) const override { return kNever; }

 private:
  double percent_;
};

class MemoryWatch {
 public:
  static constexpr Ticks kPeriod = kTicksPerSecond / 4;

  void set_rule(RuleId id, std::shared_ptr<const Rule> rule_or_null);
  bool has_rules() const { return !rules_.empty(); }
  // Whether memory is so far from the limit that observe(), which is costly, can be left out.
  bool can_wait(const memory::Row& latest) const;

  // Gives the reason for a dump, if one is due. `dumped_at` is when another process of the job last
  // asked for such a dump, which stands for one of ours.
  std::optional<std::string> observe(const memory::History& history, memory::LimitKind limit,
                                     Ticks dumped_at);

 private:
  struct ActiveRule {
    std::shared_ptr<const NearLimitRule> rule;
    double next_share;  // each further dump needs it to be nearer
    Ticks near_at = -kNever;
    Ticks fired_at = -kNever;
  };

  std::map<RuleId, ActiveRule> rules_;
  std::int64_t observed_ns_ = INT64_MAX;
};

}  // namespace contprof
