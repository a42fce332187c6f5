// Learning is the part of the Monitor's work whose rules have no limit on a range's time: it feeds
// Routines and the SlowdownWatch from the ring, and notices counters that are not finite.
#pragma once

#include <set>

#include "recorder/ring/ring.h"
#include "triggers/dumper.h"
#include "triggers/rules/routines.h"
#include "triggers/rules/slowdown_watch.h"

namespace contprof {

class Learning {
 public:
  explicit Learning(Ring& ring);

  void remove_rules(RuleId id);
  // False if it is no rule of this kind.
  bool add_rule(RuleId id, const std::shared_ptr<const Rule>& rule);
  bool has_rules() const { return slowdowns_.has_rules() || !nonfinite_rules_.empty(); }
  bool needs_history() const { return slowdowns_.has_rules(); }
  void tell_writers();

  // These two prepare ranges for the other rules.
  void note_open(Ticks time, Incidents& incidents, std::vector<Activity>& open);
  void note_ended(Ticks time, Incidents& incidents, std::vector<Activity>& ended);
  std::optional<DumpRequest> take_request(Ticks time, const ExemptIntervals& exempt);

  bool keeps_ranks_waiting() const { return routines_.keeps_ranks_waiting(); }
  SlowdownWatch& slowdowns() { return slowdowns_; }

 private:
  Routines::Status status(Ticks time, const Incidents& incidents) const;
  bool has_steps() const;
  void note_nonfinite(Ticks time, const Activity& counter);

  Ring& ring_;
  Routines routines_;
  SlowdownWatch slowdowns_;
  std::set<RuleId> nonfinite_rules_;
  std::set<std::string> nonfinite_names_;
  Ticks nonfinite_at_ = -kNever;
  std::optional<DumpRequest> request_;
};

// When another process of the job last asked for a dump of this kind, or long ago.
Ticks last_peer_request(const RingView& view, TriggerKind::Value kind);

}  // namespace contprof
