#include "triggers/rules/incidents.h"

#include <algorithm>
#include <utility>

#include "triggers/rules/builtin_rules.h"

namespace contprof {
namespace {

constexpr Ticks kMuchWorse = 5;
constexpr std::uint64_t kSmallestBaseline = 20;
constexpr Ticks kLongestBackoff = 3600 * kTicksPerSecond;
constexpr int kMostDoublings = 12;

}  // namespace

bool Cooldown::is_cooling(Ticks time) const {
  const Ticks backoff = std::clamp(period_, kTicksPerSecond, kLongestBackoff) << doublings_;
  const Ticks quiet = doublings_ == 0 ? 0 : std::min(backoff, kLongestBackoff);
  return time - last_dump_ < std::max(period_, quiet);
}

bool Cooldown::admits(Ticks time, Ticks duration, bool is_hang) const {
  return !is_cooling(time) || duration / kMuchWorse >= worst_ || (is_hang && !dumped_hang_);
}

void Cooldown::note_dump(Ticks time, Ticks duration, bool is_hang) {
  const bool cooling = is_cooling(time);
  worst_ = cooling ? std::max(worst_, duration) : duration;
  dumped_hang_ = is_hang || (cooling && dumped_hang_);
  last_dump_ = time;
}

bool Cooldown::note_baseline(std::uint64_t total, std::uint64_t breaching) {
  const bool most_breach = total >= kSmallestBaseline && breaching > total / 2;
  doublings_ = most_breach ? std::min(doublings_ + 1, kMostDoublings) : 0;
  return most_breach;
}

void Incidents::add_rule(RuleId id, std::shared_ptr<const Rule> rule) {
  if (rule->measure() == Measure::kTimeWithoutProgress)
    return stalls_.add_rule(id, std::move(rule));
  const Cooldown cooldown(rule->timing().cooldown);
  rules_.insert_or_assign(id, ActiveRule{std::move(rule), cooldown});
}

void Incidents::remove_rule(RuleId id) {
  rules_.erase(id);
  stalls_.remove_rule(id);
}

bool Incidents::needs_baselines() const {
  return learns_stall_limits() || std::ranges::any_of(rules_, [](const auto& entry) {
           return entry.second.rule->measure() == Measure::kDurationForName;
         });
}

Ticks Incidents::shortest_limit() const {
  Ticks limit = std::min(shortest_fixed_limit(), stalls_.shortest_limit());
  for (const auto& [id, active] : rules_) limit = std::min(limit, active.rule->timing().limit);
  return limit;
}

Ticks Incidents::shortest_fixed_limit() const {
  Ticks limit = pending_ ? pending_->incident.limit : kNever;
  for (const auto& [id, active] : rules_) {
    if (active.rule->measure() == Measure::kDuration)
      limit = std::min(limit, active.rule->timing().limit);
  }
  return limit;
}

Ticks Incidents::duration_of(const Activity& range) const {
  return exempt_.counted_time({range.start, range.end}, {last_subject_, peer_trouble_});
}

void Incidents::observe(Ticks time, std::vector<Activity> open, std::vector<Activity> ended) {
  end_hang_if_over(open);
  Stalls::Findings stalls = stalls_.observe(time, open, exempt_, peer_trouble_);
  // Outer ranges first. Where one is in both lists, its ended form comes first and wins.
  std::vector<Activity> ranges = std::move(ended);
  std::move(open.begin(), open.end(), std::back_inserter(ranges));
  std::stable_sort(ranges.begin(), ranges.end(),
                   [](const Activity& a, const Activity& b) { return a.start < b.start; });
  follow_subject(ranges);

  // The dump of a stall is also that of the latency that comes of it.
  std::set<RangeKey> handled(stalls.stalled.begin(), stalls.stalled.end());
  for (const Activity& range : ranges) {
    const RangeKey key = key_of(range);
    if (handled_.contains(key) || handled.contains(key) || apply_rules(time, range))
      handled.insert(key);
  }
  handled_ = std::move(handled);
  suppressed_ += stalls.suppressed;
  if (stalls.incident) add_stall(std::move(*stalls.incident));
}

void Incidents::follow_subject(const std::vector<Activity>& ranges) {
  if (!under_way_since()) return;
  Activity& subject = pending_->incident.subject;
  const auto latest = std::find_if(ranges.begin(), ranges.end(), [&](const Activity& range) {
    return key_of(range) == key_of(subject);
  });
  if (latest == ranges.end()) {
    subject.flags &= ~kUnfinished;  // it ended, and its notice was dropped
    return;
  }
  const Baseline when_fired = subject.baseline;
  subject = *latest;
  subject.baseline = when_fired;
}

// A stall takes over any incident in hand, and is due at once.
void Incidents::add_stall(Incident stall) {
  std::set<RuleId> rules;
  if (pending_) {
    const Incident& earlier = pending_->incident;
    stall.merged += earlier.merged + (key_of(earlier.subject) == key_of(stall.subject) ? 0 : 1);
    rules = std::move(pending_->rules);
  }
  const Ticks time = stall.fired_at;
  pending_ = {std::move(stall), time, std::move(rules)};
}

// A hang lasts while it, or anything that has piled up behind it, is still stuck.
void Incidents::end_hang_if_over(const std::vector<Activity>& open) {
  const auto is_stuck = [this](const Activity& range) {
    return range.start >= *hang_began_ && !is_open_step(range) && range.category != Category::kGap;
  };
  if (!hang_began_ || std::any_of(open.begin(), open.end(), is_stuck)) return;
  hang_began_.reset();
  for (auto& [id, active] : rules_) active.cooldown.note_hang_over();
}

bool Incidents::apply_rules(Ticks time, const Activity& range) {
  const Ticks duration = duration_of(range);
  bool held_back = false;
  bool joined = false;
  for (const auto& [id, active] : rules_) {
    const Ticks limit = active.rule->limit_for(range);
    if (duration <= limit) continue;
    const bool hang = range.is_open() && duration >= limit + kLongestWait;
    if (!pending_ && !active.cooldown.admits(time, duration, hang)) {
      held_back = true;
      continue;
    }
    if (!pending_) {
      pending_ = {{id, active.rule, range, time, limit}, hang ? time : time + kLongestWait, {}};
    } else if (!joined) {
      Incident& incident = pending_->incident;
      ++incident.merged;
      const Activity& subject = incident.subject;
      if (range.start < subject.start && range.end >= subject.end && !subject.is_open()) {
        std::tie(incident.rule_id, incident.rule, incident.subject, incident.limit) =
            std::tie(id, active.rule, range, limit);
      }
    }
    pending_->rules.insert(id);
    if (range.is_open() && !joined) pending_->open_members.push_back(key_of(range));
    joined = true;
  }
  // One that is held back while open is checked again: it may yet get much worse.
  if (held_back && !joined && !range.is_open()) ++suppressed_;
  return joined || !range.is_open();
}

Ticks Incidents::limit_at_end(const ActiveRule& active, Ticks time, const Activity& range) {
  const auto ended = [](Activity step) {
    step.flags &= ~kUnfinished;
    return step;
  };
  const Rule& rule = *active.rule;
  const Ticks limit = is_open_step(range) ? rule.limit_for(ended(range)) : rule.limit_for(range);
  const Ticks duration = std::max(limit, range.end - range.start);
  return active.cooldown.admits(time, duration, /*is_hang=*/false) ? limit : kNever;
}

bool Incidents::suspects(Ticks time, const std::vector<Activity>& open) const {
  // A step breaks a rule only by its end, and then its ops would be gone.
  for (const Activity& range : open) {
    if (!is_open_step(range)) continue;
    for (const auto& [id, active] : rules_) {
      const Ticks excess = duration_of(range) - limit_at_end(active, time, range);
      if (excess > 0 && excess < kLongestWait) return true;
    }
  }
  return stalls_.suspects(open, exempt_);
}

Ticks Incidents::next_breach(Ticks time, Ticks horizon, const std::vector<Activity>& open) const {
  if (exempt_.is_in_force()) return horizon;
  Ticks next = std::min(horizon, stalls_.next_breach(time, open));
  for (const Activity& range : open) {
    for (const auto& [id, active] : rules_) {
      if (range.start + active.rule->timing().limit >= next) continue;
      const Ticks limit = limit_at_end(active, time, range);
      if (limit == kNever) continue;
      const Ticks left = limit - duration_of(range);
      if (left >= 0) next = std::min(next, time + left + 1);
    }
  }
  return next;
}

Ticks Incidents::due() const {
  if (!pending_) return kNever;
  const Incident& incident = pending_->incident;
  if (incident.subject.is_open()) return pending_->gives_up_at;
  return std::min(incident.subject.end, pending_->gives_up_at) + incident.rule->timing().after;
}

std::optional<Ticks> Incidents::under_way_since() const {
  if (!pending_ || !pending_->incident.subject.is_open()) return std::nullopt;
  return pending_->incident.fired_at;
}

std::optional<Incident> Incidents::overdue(Ticks time, const std::vector<Activity>& open) const {
  for (const Activity& range : open) {
    const Ticks duration = exempt_.counted_time({range.start, range.end});
    for (const auto& [id, active] : rules_) {
      const Ticks limit = active.rule->limit_for(range);
      if (duration > limit) return Incident{id, active.rule, range, time, limit};
    }
  }
  return stalls_.overdue(time, open, exempt_);
}

std::optional<Incident> Incidents::take(Ticks time) {
  return close(time, under_way_since().has_value());
}

std::optional<Incident> Incidents::join(Ticks time, Interval trouble) {
  const bool is_hang = under_way_since() && (due() <= time || trouble.length() >= kLongestWait);
  // What is open may yet turn into a hang, which this dump comes too early to show.
  if (pending_ && !is_hang) {
    for (const RangeKey& key : pending_->open_members) handled_.erase(key);
  }
  std::optional<Incident> incident = close(time, is_hang);
  peer_trouble_ = trouble;
  return incident;
}

std::optional<Incident> Incidents::close(Ticks time, bool is_hang) {
  if (!pending_) return std::nullopt;
  Pending pending = *std::exchange(pending_, std::nullopt);
  const Activity& subject = pending.incident.subject;
  for (const RuleId id : pending.rules) {
    const auto active = rules_.find(id);
    if (active == rules_.end()) continue;
    active->second.cooldown.note_dump(time, duration_of(subject), is_hang);
  }
  last_subject_ = {subject.start, subject.end};
  if (is_hang) hang_began_ = subject.start;
  pending.incident.suppressed = suppressed_ - std::exchange(suppressed_reported_, suppressed_);
  return std::move(pending.incident);
}

bool Incidents::note_baseline(RuleId id, std::uint64_t total, std::uint64_t breaching) {
  const auto active = rules_.find(id);
  return active != rules_.end() && active->second.cooldown.note_baseline(total, breaching) &&
         !std::exchange(active->second.has_backed_off, true);
}

}  // namespace contprof
