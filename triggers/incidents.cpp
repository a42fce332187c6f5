#include "triggers/incidents.h"

#include <algorithm>
#include <utility>

namespace contprof {
namespace {

bool is_hang(const Rule& rule, const Activity& range, Ticks duration) {
  return range.is_open() && duration >= rule.timing().limit + kLongestWait;
}

}  // namespace

void Incidents::add_rule(RuleId id, std::shared_ptr<const Rule> rule) {
  const Cooldown cooldown(rule->timing().cooldown);
  rules_.insert_or_assign(id, Watch{std::move(rule), cooldown});
}

Ticks Incidents::shortest_limit() const {
  Ticks limit = pending_ ? pending_->incident.rule->timing().limit : kNever;
  for (const auto& [id, watch] : rules_) limit = std::min(limit, watch.rule->timing().limit);
  return limit;
}

Ticks Incidents::duration_of(const Activity& range) const {
  return excuses_.unexcused({range.start, range.end}, last_subject_);
}

void Incidents::observe(Ticks time, std::vector<Activity> open, std::vector<Activity> ended) {
  end_hang_if_over(open);
  // Outer ranges first. Where one is in both lists, its ended form comes first and wins.
  std::vector<Activity> ranges = std::move(ended);
  std::move(open.begin(), open.end(), std::back_inserter(ranges));
  std::stable_sort(ranges.begin(), ranges.end(),
                   [](const Activity& a, const Activity& b) { return a.start < b.start; });

  if (pending_ && pending_->incident.subject.is_open()) {
    Activity& subject = pending_->incident.subject;
    const auto latest = std::find_if(ranges.begin(), ranges.end(), [&](const Activity& range) {
      return key_of(range) == key_of(subject);
    });
    if (latest != ranges.end()) {
      subject = *latest;
    } else {
      subject.flags &= ~kUnfinished;  // it ended, and its notice was dropped
    }
  }

  std::set<Key> handled;
  for (const Activity& range : ranges) {
    const Key key = key_of(range);
    if (handled_.contains(key) || handled.contains(key) || judge(time, range)) handled.insert(key);
  }
  handled_ = std::move(handled);
}

// A hang lasts while it, or anything that has piled up behind it, is still stuck.
void Incidents::end_hang_if_over(const std::vector<Activity>& open) {
  const auto is_stuck = [this](const Activity& range) {
    return range.start >= *hang_began_ && range.category != Category::kStep;
  };
  if (!hang_began_ || std::any_of(open.begin(), open.end(), is_stuck)) return;
  hang_began_.reset();
  for (auto& [id, watch] : rules_) watch.cooldown.note_hang_over();
}

bool Incidents::judge(Ticks time, const Activity& range) {
  const Ticks duration = duration_of(range);
  bool held_back = false;
  bool joined = false;
  for (const auto& [id, watch] : rules_) {
    if (!watch.rule->is_broken_by(range, duration)) continue;
    const bool hang = is_hang(*watch.rule, range, duration);
    if (!pending_ && !watch.cooldown.admits(time, duration, hang)) {
      held_back = true;
      continue;
    }
    if (!pending_) {
      pending_ = {{id, watch.rule, range, time}, hang ? time : time + kLongestWait, {}};
    } else if (!joined) {
      Incident& incident = pending_->incident;
      ++incident.merged;
      const Activity& subject = incident.subject;
      if (range.start < subject.start && range.end >= subject.end && !subject.is_open()) {
        std::tie(incident.rule_id, incident.rule, incident.subject) =
            std::tie(id, watch.rule, range);
      }
    }
    pending_->rules.insert(id);
    joined = true;
  }
  // One that is held back while open is judged again: it may yet get much worse.
  if (held_back && !joined && !range.is_open()) ++suppressed_;
  return joined || !range.is_open();
}

Ticks Incidents::due() const {
  if (!pending_) return kNever;
  const Incident& incident = pending_->incident;
  if (incident.subject.is_open()) return pending_->gives_up_at;
  return std::min(incident.subject.end, pending_->gives_up_at) + incident.rule->timing().after;
}

std::optional<Incident> Incidents::take(Ticks time) {
  if (!pending_) return std::nullopt;
  Pending pending = *std::exchange(pending_, std::nullopt);
  const Activity& subject = pending.incident.subject;
  for (const RuleId id : pending.rules) {
    const auto watch = rules_.find(id);
    if (watch == rules_.end()) continue;
    watch->second.cooldown.note_dump(time, duration_of(subject), subject.is_open());
  }
  last_subject_ = {subject.start, subject.end};
  if (subject.is_open()) hang_began_ = subject.start;
  pending.incident.suppressed = suppressed_ - std::exchange(suppressed_reported_, suppressed_);
  return std::move(pending.incident);
}

bool Incidents::note_peers(RuleId id, std::uint64_t total, std::uint64_t breaching) {
  const auto watch = rules_.find(id);
  return watch != rules_.end() && watch->second.cooldown.note_peers(total, breaching) &&
         !std::exchange(watch->second.has_backed_off, true);
}

}  // namespace contprof
