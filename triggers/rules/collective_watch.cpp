#include "triggers/rules/collective_watch.h"

#include <algorithm>

#include "recorder/ring/collective.h"

namespace contprof {
namespace {

constexpr std::uint64_t kCallsOfStartUp = 8;
constexpr Ticks kPatienceInStartUp = 5;
constexpr Ticks kPatienceWithReceives = 4;
constexpr std::size_t kExemptionsKept = 64;
constexpr std::size_t kChannelsKept = 1024;

}  // namespace

void CollectiveWatch::set_rule(RuleId id, std::shared_ptr<const Rule> rule_or_null) {
  rules_.erase(id);
  if (rule_or_null != nullptr) rules_[id] = std::move(rule_or_null);
}

void CollectiveWatch::add_exemption(Interval interval) {
  if (!exemptions_.empty() && exemptions_.back().end >= interval.start) {
    exemptions_.back() = {std::min(exemptions_.back().start, interval.start), interval.end};
    return;
  }
  if (exemptions_.size() == kExemptionsKept) exemptions_.erase(exemptions_.begin());
  exemptions_.push_back(interval);
}

// Ranks reach their first collective at very different times. After it they still load and
// compile, with only barriers and broadcasts between them, until the first gradients are reduced.
Ticks CollectiveWatch::limit_of(const Activity& call, const Status& status) const {
  Ticks limit = rule()->limit_for(call);
  if (limit == kNever || (status.completed == 0 && call.number <= 1)) return kNever;
  if (status.reductions == 0 && std::max(status.completed, call.number) <= kCallsOfStartUp) {
    limit *= kPatienceInStartUp;
  }
  if (call.name != "recv") return limit;
  // One that was long before, and ended, may be a worker's wait for its next task.
  const CollectiveCall args = parse_collective_args(call.args);
  const auto longest = longest_receives_.find({std::string(args.group), args.peer});
  if (longest == longest_receives_.end()) return limit;
  return std::max(limit, longest->second * kPatienceWithReceives);
}

Ticks CollectiveWatch::waited(const Activity& call, const ExemptIntervals& exempt) const {
  return exempt.counted_time({call.advanced, call.end}, exemptions_);
}

std::optional<Incident> CollectiveWatch::observe(const Status& status,
                                                 const ExemptIntervals& exempt) {
  if (status.a_rank_is_slow) add_exemption({last_poll_, status.time});
  last_poll_ = status.time;
  due_ = kNever;
  std::optional<Incident> incident;
  std::map<std::string, Ticks> stuck_groups;
  for (const Activity& call : status.open) {
    const CollectiveCall args = parse_collective_args(call.args);
    const std::string group(args.group);
    const auto stuck = stuck_groups_.find(group);
    const Ticks time = waited(call, exempt);
    if (call.advanced <= std::max(dumped_at_, stuck != stuck_groups_.end() ? stuck->second : 0)) {
      if (call.name != "recv") {
        stuck_groups[group] = status.time;
      } else if (time > rule()->timing().limit && longest_receives_.size() < kChannelsKept) {
        Ticks& longest = longest_receives_[{group, args.peer}];
        longest = std::max(longest, time);
      }
      continue;
    }
    const Ticks limit = limit_of(call, status);
    if (limit == kNever || stuck_groups.contains(group)) continue;
    if (time <= limit) {
      // An exemption that lasts would keep a call just short of its limit, and the watcher awake.
      if (status.a_rank_is_slow || exempt.is_in_force()) continue;
      due_ = std::min(due_, status.time + limit - time);
    } else if (incident) {
      ++incident->merged;
    } else {
      incident = Incident{0, rule(), call, status.time, limit};
    }
  }
  stuck_groups_ = std::move(stuck_groups);
  if (incident) note_dump(status.time);
  return incident;
}

std::optional<Incident> CollectiveWatch::overdue(const Status& status,
                                                 const ExemptIntervals& exempt) const {
  for (const Activity& call : status.open) {
    const Ticks limit = limit_of(call, status);
    if (waited(call, exempt) > limit) return Incident{0, rule(), call, status.time, limit};
  }
  return std::nullopt;
}

// Shorter trouble was found by another rule, whose dump need not have reached every rank.
void CollectiveWatch::join(const Status& status, Interval trouble) {
  const Ticks nearly = rule()->timing().limit / 10 * 9;
  const bool is_nearly_due = std::ranges::any_of(
      status.open, [&](const Activity& call) { return call.end - call.advanced >= nearly; });
  if (is_nearly_due || trouble.length() >= nearly) note_dump(status.time);
}

}  // namespace contprof
