// Incidents turns slow ranges into incidents, and decides when each is dumped. It has no thread,
// lock or clock of its own.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "base/clock.h"
#include "triggers/rules/exempt_intervals.h"
#include "triggers/rules/rule.h"
#include "triggers/rules/stalls.h"

namespace contprof {

// A Cooldown keeps one rule from dumping the same trouble again and again.
class Cooldown {
 public:
  explicit Cooldown(Ticks period) : period_(period) {}

  // Even while cooling down it admits a much worse breach, and a first hang.
  bool admits(Ticks time, Ticks duration, bool is_hang) const;
  void note_dump(Ticks time, Ticks duration, bool is_hang);
  // The next hang is another one, unless it is usual for ranges to take that long.
  void note_hang_over() { dumped_hang_ = dumped_hang_ && doublings_ != 0; }
  // Takes how many ranges like the last dump's subject there were, and how many of them broke
  // the rule. True if most did, which doubles the cooldown.
  bool note_baseline(std::uint64_t total, std::uint64_t breaching);

 private:
  bool is_cooling(Ticks time) const;

  Ticks period_;
  int doublings_ = 0;
  Ticks last_dump_ = -kNever;
  // Of the dumps since it was last cool.
  Ticks worst_ = 0;
  bool dumped_hang_ = false;
};

class Incidents {
 public:
  void add_rule(RuleId id, std::shared_ptr<const Rule> rule);
  void remove_rule(RuleId id);
  ExemptIntervals& exempt() { return exempt_; }
  void note_freeze(Interval freeze) { stalls_.note_freeze(freeze); }
  void note_blind_until(Ticks time) { stalls_.note_blind_until(time); }
  Ticks stall_limit() const { return stalls_.shortest_limit(); }
  bool learns_stall_limits() const { return stalls_.learns_limits(); }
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
  // These two do the work of Monitor's methods of the same names.
  std::optional<Incident> overdue(Ticks time, const std::vector<Activity>& open) const;
  std::optional<Incident> join(Ticks time, Interval trouble);
  // See Cooldown::note_baseline. True the first time that a rule backs off.
  bool note_baseline(RuleId id, std::uint64_t total, std::uint64_t breaching);

  std::uint64_t suppressed() const { return suppressed_; }

 private:
  struct ActiveRule {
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
  // True if the range need not be checked again.
  bool apply_rules(Ticks time, const Activity& range);
  void end_hang_if_over(const std::vector<Activity>& open);
  Ticks duration_of(const Activity& range) const;
  // The limit over which it would be dumped if it ended, or kNever.
  static Ticks limit_at_end(const ActiveRule& active, Ticks time, const Activity& range);

  std::map<RuleId, ActiveRule> rules_;  // but for stall rules
  Stalls stalls_;
  ExemptIntervals exempt_;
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
