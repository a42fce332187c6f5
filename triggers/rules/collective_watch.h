// A CollectiveWatch turns collectives that do not complete into one incident for each hang. It has
// no thread, lock or clock of its own.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "triggers/rules/builtin_rules.h"
#include "triggers/rules/exempt_intervals.h"
#include "triggers/rules/rule.h"

namespace contprof {

class CollectiveWatch {
 public:
  struct Status {
    Ticks time = 0;
    std::vector<Activity> open;  // collectives, earliest first
    // How many calls this process has completed, and how many of those were reductions.
    std::uint64_t completed = 0;
    std::uint64_t reductions = 0;
    bool a_rank_is_slow = false;  // it is inside expect_slow()
  };

  // Of those that are set, the one with the highest id is in force. With none, the default is.
  void set_rule(RuleId id, std::shared_ptr<const Rule> rule_or_null);
  const std::shared_ptr<const Rule>& rule() const { return rules_.rbegin()->second; }

  // The whole process stood still for this time.
  void note_freeze(Interval freeze) { add_exemption(freeze); }
  std::optional<Incident> observe(const Status& status, const ExemptIntervals& exempt);
  // When a collective that was open at the last poll could break the rule, or kNever.
  Ticks due() const { return due_; }
  // The one that breaks the rule, dumped or not.
  std::optional<Incident> overdue(const Status& status, const ExemptIntervals& exempt) const;
  // Another process's trouble is being dumped here. That may be this hang.
  void join(const Status& status, Interval trouble);
  // All that is open now is part of a hang that has been dumped.
  void note_dump(Ticks time) { dumped_at_ = time; }

 private:
  using ReceiveKey = std::pair<std::string, std::int64_t>;  // a group and a peer

  void add_exemption(Interval interval);
  Ticks limit_of(const Activity& call, const Status& status) const;
  Ticks waited(const Activity& call, const ExemptIntervals& exempt) const;

  std::map<std::optional<RuleId>, std::shared_ptr<const Rule>> rules_{
      {std::nullopt, std::make_shared<CollectiveRule>(kDefaultCollectiveLimit)}};
  std::vector<Interval> exemptions_;  // the latest freezes, and other ranks' expect_slow() blocks
  Ticks last_poll_ = 0;
  Ticks due_ = kNever;
  Ticks dumped_at_ = -kNever;
  // Groups in which the dumped hang lasted at the last poll. New calls only queue behind it.
  std::map<std::string, Ticks> stuck_groups_;
  std::map<ReceiveKey, Ticks> longest_receives_;  // of those that broke the rule
};

}  // namespace contprof
