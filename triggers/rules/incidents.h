#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "triggers/rules/cooldown.h"
#include "triggers/rules/exempt_intervals.h"
#include "triggers/rules/incident.h"
#include "triggers/rules/stalls.h"

namespace contprof {

// Turns slow ranges into incidents. It has no thread, lock or clock of its own.
class Incidents {
 public:
  void add_rule(RuleId id, std::shared_ptr<const Rule> rule);
  void remove_rule(RuleId id);
  ExemptIntervals& excuses() { return excuses_; }
  void note_freeze(Interval freeze) { stalls_.note_freeze(freeze); }
  void note_blind_until(Ticks time) { stalls_.note_blind_until(time); }
  Ticks stall_limit() const { return stalls_.shortest_limit(); }
  bool needs_baselines() const;

  // observe() must be given every open range at least this long. kNever if none matter.
  Ticks shortest_limit() const;
  // The same for ended ranges, apart from those that are above their baselines.
  Ticks shortest_fixed_limit() const;
  // `open` must have been read before `ended`, so that no range falls between them.
  void observe(Ticks time, std::vector<Activity> open, std::vector<Activity> ended);

  // Whether one of these needs full detail, though it is no incident yet.
  bool suspects(Ticks time, const std::vector<Activity>& open) const;
  // When the first of these will be late if it goes on, or `horizon` if that is sooner.
  Ticks next_breach(Ticks time, Ticks horizon, const std::vector<Activity>& open) const;

  // When the incident in hand is to be dumped, or kNever.
  Ticks due() const;
  std::optional<Incident> take(Ticks time);
  // When the incident in hand began, if its subject is still open.
  std::optional<Ticks> under_way_since() const;
  // See Monitor.
  std::optional<Incident> overdue(Ticks time, const std::vector<Activity>& open) const;
  std::optional<Incident> join(Ticks time, Interval trouble);
  // See Cooldown::note_peers. True the first time that a rule backs off.
  bool note_peers(RuleId id, std::uint64_t total, std::uint64_t breaching);

  std::uint64_t suppressed() const { return suppressed_; }

 private:
  struct Watch {
    std::shared_ptr<const Rule> rule;
    Cooldown cooldown;
    bool has_backed_off = false;
  };
  struct Pending {
    Incident incident;
    Ticks gives_up_at = 0;
    std::set<RuleId> rules;
    std::vector<RangeKey> open_members{};  // ranges that joined it while they were open
  };

  void follow_subject(const std::vector<Activity>& ranges);
  void add_stall(Incident stall);
  std::optional<Incident> close(Ticks time, bool is_hang);
  // True if the range needs no further look.
  bool judge(Ticks time, const Activity& range);
  void end_hang_if_over(const std::vector<Activity>& open);
  Ticks duration_of(const Activity& range) const;
  // The limit over which it would be dumped if it ended, or kNever.
  static Ticks limit_at_end(const Watch& watch, Ticks time, const Activity& range);

  std::map<RuleId, Watch> rules_;  // but for stall rules
  Stalls stalls_;
  ExemptIntervals excuses_;
  std::optional<Pending> pending_;
  std::set<RangeKey> handled_;
  // A range that is slow only because it overlaps these is part of an incident already dumped.
  Interval last_subject_;
  Interval peer_trouble_;
  std::optional<Ticks> hang_began_;  // the last one that was dumped, while it lasts
  std::uint64_t suppressed_ = 0;
  std::uint64_t suppressed_reported_ = 0;
};

}  // namespace contprof
