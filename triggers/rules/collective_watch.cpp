#include "triggers/rules/collective_watch.h"

#include <algorithm>

#include "recorder/ring/collective.h"

namespace contprof {
namespace {

constexpr std::uint64_t kCallsOfStartUp = 8;
constexpr Ticks kPatienceInStartUp = 5;
constexpr Ticks kPatienceWithReceives = 4;
constexpr std::size_t kExcusesKept = 64;
constexpr std::size_t kChannelsKept = 1024;

}  // namespace

void CollectiveWatch::set_rule(RuleId id, std::shared_ptr<const Rule> rule_or_null) {
  rules_.erase(id);
  if (rule_or_null != nullptr) rules_[id] = std::move(rule_or_null);
}

void CollectiveWatch::excuse(Interval interval) {
  if (!excused_.empty() && excused_.back().end >= interval.start) {
    excused_.back() = {std::min(excused_.back().start, interval.start), interval.end};
    return;
  }
  if (excused_.size() == kExcusesKept) excused_.erase(excused_.begin());
  excused_.push_back(interval);
}

// Ranks reach their first collective at very different times. After it they still load and
// compile, with only barriers and broadcasts between them, until the first gradients are reduced.
Ticks CollectiveWatch::limit_of(const Activity& call, const Sight& sight) const {
  Ticks limit = rule()->limit_for(call);
  if (limit == kNever || (sight.completed == 0 && call.number <= 1)) return kNever;
  if (sight.reductions == 0 && std::max(sight.completed, call.number) <= kCallsOfStartUp) {
    limit *= kPatienceInStartUp;
  }
  if (call.name != "recv") return limit;
  // One that was long before, and ended, may be a worker's wait for its next task.
  const CollectiveCall args = parse_collective_args(call.args);
  const auto longest = longest_receives_.find({std::string(args.group), args.peer});
  if (longest == longest_receives_.end()) return limit;
  return std::max(limit, longest->second * kPatienceWithReceives);
}

Ticks CollectiveWatch::waited(const Activity& call, const ExemptIntervals& excuses) const {
  return excuses.unexcused({call.advanced, call.end}, excused_);
}

std::optional<Incident> CollectiveWatch::observe(const Sight& sight,
                                                 const ExemptIntervals& excuses) {
  if (sight.a_rank_is_slow) excuse({last_look_, sight.time});
  last_look_ = sight.time;
  due_ = kNever;
  std::optional<Incident> incident;
  std::map<std::string, Ticks> stuck_groups;
  for (const Activity& call : sight.open) {
    const CollectiveCall args = parse_collective_args(call.args);
    const std::string group(args.group);
    const auto stuck = stuck_groups_.find(group);
    const Ticks time = waited(call, excuses);
    if (call.advanced <= std::max(dumped_at_, stuck != stuck_groups_.end() ? stuck->second : 0)) {
      if (call.name != "recv") {
        stuck_groups[group] = sight.time;
      } else if (time > rule()->timing().limit && longest_receives_.size() < kChannelsKept) {
        Ticks& longest = longest_receives_[{group, args.peer}];
        longest = std::max(longest, time);
      }
      continue;
    }
    const Ticks limit = limit_of(call, sight);
    if (limit == kNever || stuck_groups.contains(group)) continue;
    if (time <= limit) {
      // An excuse that lasts would keep a call just short of its limit, and the watcher awake.
      if (sight.a_rank_is_slow || excuses.is_in_force()) continue;
      due_ = std::min(due_, sight.time + limit - time);
    } else if (incident) {
      ++incident->merged;
    } else {
      incident = Incident{0, rule(), call, sight.time, limit};
    }
  }
  stuck_groups_ = std::move(stuck_groups);
  if (incident) note_dump(sight.time);
  return incident;
}

std::optional<Incident> CollectiveWatch::overdue(const Sight& sight,
                                                 const ExemptIntervals& excuses) const {
  for (const Activity& call : sight.open) {
    const Ticks limit = limit_of(call, sight);
    if (waited(call, excuses) > limit) return Incident{0, rule(), call, sight.time, limit};
  }
  return std::nullopt;
}

// Shorter trouble was found by another rule, whose dump need not have reached every rank.
void CollectiveWatch::join(const Sight& sight, Interval trouble) {
  const Ticks nearly = rule()->timing().limit / 10 * 9;
  const bool is_nearly_due = std::ranges::any_of(
      sight.open, [&](const Activity& call) { return call.end - call.advanced >= nearly; });
  if (is_nearly_due || trouble.length() >= nearly) note_dump(sight.time);
}

}  // namespace contprof
