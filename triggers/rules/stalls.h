// Stalls turns open ranges that do not advance into one incident for each hang.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "triggers/rules/exempt_intervals.h"
#include "triggers/rules/rule.h"

namespace contprof {

class Stalls {
 public:
  struct Findings {
    std::optional<Incident> incident;
    std::vector<RangeKey> stalled;  // all that are, new or not
    std::uint64_t suppressed = 0;
  };

  void add_rule(RuleId id, std::shared_ptr<const Rule> rule) { rules_[id] = std::move(rule); }
  void remove_rule(RuleId id) { rules_.erase(id); }
  // kNever if there is no rule.
  Ticks shortest_limit() const;

  bool learns_limits() const;

  // The whole process stood still for this time.
  void note_freeze(Interval freeze);
  // Ops up to this time may have gone unseen, so quiet before it proves nothing.
  void note_blind_until(Ticks time) { blind_until_ = time; }
  // Whether a range is well on its way to a stall, which only full detail can confirm.
  bool suspects(const std::vector<Activity>& open, const ExemptIntervals& exempt) const;
  // When the first of these will have been quiet for a limit, or kNever.
  Ticks next_breach(Ticks time, const std::vector<Activity>& open) const;
  // `open` is earliest first. `peer_trouble` has been dumped here at another process's request.
  Findings observe(Ticks time, const std::vector<Activity>& open, const ExemptIntervals& exempt,
                   Interval peer_trouble);
  // The first range that breaks a rule, dumped or not, or else that has been quiet for 10 s.
  std::optional<Incident> overdue(Ticks time, const std::vector<Activity>& open,
                                  const ExemptIntervals& exempt) const;

 private:
  Ticks quiet_time(const Activity& range, const ExemptIntervals& exempt) const;
  bool is_known(const Activity& range) const;
  bool may_have_advanced(const Activity& range, Ticks limit) const;
  std::optional<Incident> breach(Ticks time, const Activity& range,
                                 const ExemptIntervals& exempt) const;

  std::map<RuleId, std::shared_ptr<const Rule>> rules_;
  std::vector<Interval> freezes_;    // the latest ones
  std::map<RangeKey, Ticks> known_;  // stalls that need no dump, and when each last advanced
  Ticks last_dump_ = -kNever;
  Ticks blind_until_ = -kNever;
};

}  // namespace contprof
