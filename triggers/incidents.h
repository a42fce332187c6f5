#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <tuple>
#include <vector>

#include "triggers/cooldown.h"
#include "triggers/excuses.h"
#include "triggers/rule.h"

namespace contprof {

using RuleId = std::uint64_t;

// One piece of trouble, and every breach that happened before it was dumped.
struct Incident {
  RuleId rule_id = 0;
  std::shared_ptr<const Rule> rule;
  Activity subject;  // the outermost range that broke a rule
  Ticks fired_at = 0;
  std::uint64_t merged = 0;
  std::uint64_t suppressed = 0;  // since the incident before
};

// Turns slow ranges into incidents. It has no thread, lock or clock of its own.
class Incidents {
 public:
  void add_rule(RuleId id, std::shared_ptr<const Rule> rule);
  void remove_rule(RuleId id) { rules_.erase(id); }
  Excuses& excuses() { return excuses_; }

  // observe() must be given every range at least this long. kNever if none matter.
  Ticks shortest_limit() const;
  // `open` must have been read before `ended`, so that no range falls between them.
  void observe(Ticks time, std::vector<Activity> open, std::vector<Activity> ended);

  // When the incident in hand is to be dumped, or kNever.
  Ticks due() const;
  std::optional<Incident> take(Ticks time);
  // See Cooldown::note_peers. True the first time that a rule backs off.
  bool note_peers(RuleId id, std::uint64_t total, std::uint64_t breaching);

  std::uint64_t suppressed() const { return suppressed_; }

 private:
  using Key = std::tuple<Ticks, std::uint32_t, Category>;
  struct Watch {
    std::shared_ptr<const Rule> rule;
    Cooldown cooldown;
    bool has_backed_off = false;
  };
  struct Pending {
    Incident incident;
    Ticks gives_up_at = 0;
    std::set<RuleId> rules;
  };

  static Key key_of(const Activity& range) { return {range.start, range.tid, range.category}; }
  // True if the range needs no further look.
  bool judge(Ticks time, const Activity& range);
  void end_hang_if_over(const std::vector<Activity>& open);
  Ticks duration_of(const Activity& range) const;

  std::map<RuleId, Watch> rules_;
  Excuses excuses_;
  std::optional<Pending> pending_;
  std::set<Key> handled_;
  // A range that is slow only because it overlaps this is part of an incident already dumped.
  Interval last_subject_;
  std::optional<Ticks> hang_began_;  // the last one that was dumped, while it lasts
  std::uint64_t suppressed_ = 0;
  std::uint64_t suppressed_reported_ = 0;
};

}  // namespace contprof
