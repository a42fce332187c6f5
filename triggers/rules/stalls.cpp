#include "triggers/rules/stalls.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "triggers/rules/builtin_rules.h"

namespace contprof {

Ticks Stalls::shortest_limit() const {
  Ticks limit = kNever;
  for (const auto& [id, rule] : rules_) limit = std::min(limit, rule->timing().limit);
  return limit;
}

bool Stalls::learns_limits() const {
  return std::ranges::any_of(rules_, [](const auto& one) { return one.second->learns_limit(); });
}

void Stalls::note_freeze(Interval freeze) {
  constexpr std::size_t kFreezesKept = 64;
  if (freezes_.size() == kFreezesKept) freezes_.erase(freezes_.begin());
  freezes_.push_back(freeze);
}

Ticks Stalls::quiet_time(const Activity& range, const ExemptIntervals& exempt) const {
  return exempt.counted_time({range.advanced, range.end}, freezes_);
}

bool Stalls::is_known(const Activity& range) const {
  const auto before = known_.find(key_of(range));
  return before != known_.end() && before->second == range.advanced;
}

// One that has been confirmed stays a stall through later gaps.
bool Stalls::may_have_advanced(const Activity& range, Ticks limit) const {
  return range.end - blind_until_ <= limit && !is_known(range);
}

bool Stalls::suspects(const std::vector<Activity>& open, const ExemptIntervals& exempt) const {
  return std::ranges::any_of(open, [&](const Activity& range) {
    return std::ranges::any_of(rules_, [&](const auto& entry) {
      const Rule& rule = *entry.second;
      return range.end - range.advanced > rule.timing().limit / 2 && !is_known(range) &&
             quiet_time(range, exempt) > rule.limit_for(range) / 2;
    });
  });
}

Ticks Stalls::next_breach(Ticks time, const std::vector<Activity>& open) const {
  Ticks next = kNever;
  for (const Activity& range : open) {
    for (const auto& [id, rule] : rules_) {
      const Ticks breach = range.advanced + rule->timing().limit + 1;
      if (breach > time && breach < next && rule->limit_for(range) != kNever) next = breach;
    }
  }
  return next;
}

std::optional<Incident> Stalls::breach(Ticks time, const Activity& range,
                                       const ExemptIntervals& exempt) const {
  for (const auto& [id, rule] : rules_) {
    if (range.end - range.advanced <= rule->timing().limit) continue;
    const Ticks limit = rule->limit_for(range);
    if (limit == kNever || may_have_advanced(range, limit)) continue;
    if (quiet_time(range, exempt) > limit) return Incident{id, rule, range, time, limit};
  }
  return std::nullopt;
}

Stalls::Findings Stalls::observe(Ticks time, const std::vector<Activity>& open,
                                 const ExemptIntervals& exempt, Interval peer_trouble) {
  constexpr Ticks kLimitsInAPile = 4;
  Findings findings;
  std::map<RangeKey, Ticks> known;
  std::map<std::string_view, Ticks> latest_stuck;  // by name: when the last of them got stuck
  std::vector<Incident> fresh;
  for (const Activity& range : open) {
    std::optional<Incident> stall = breach(time, range, exempt);
    if (!stall) continue;
    findings.stalled.push_back(key_of(range));
    // A dump that shows most of the stall is the dump of this hang, whoever asked for it.
    const Ticks shown = peer_trouble.within({range.advanced, range.end}).length();
    if (is_known(range) || shown > stall->limit / 4 * 3) {
      known[key_of(range)] = range.advanced;
      latest_stuck[range.name] = std::max(latest_stuck[range.name], range.advanced);
    } else {
      fresh.push_back(std::move(*stall));
    }
  }

  const bool hang_lasts = !known.empty();
  for (Incident& stall : fresh) {
    const Activity& range = stall.subject;
    // A pile grows steadily. Work that gets stuck long after its last addition is another hang.
    const auto pile = latest_stuck.find(range.name);
    const Ticks longest_gap = std::max(stall.rule->timing().cooldown, kLimitsInAPile * stall.limit);
    const bool joins_pile =
        pile != latest_stuck.end() && range.advanced - pile->second < longest_gap;
    const bool piled_up = hang_lasts && (range.advanced < last_dump_ || joins_pile);
    // Work of another name may be another hang. But every request may have a name of its own,
    // so while the first hang lasts, such work waits its turn.
    if (!piled_up && hang_lasts && time - last_dump_ < stall.rule->timing().cooldown) continue;
    known[key_of(range)] = range.advanced;
    if (piled_up) {
      ++findings.suppressed;
    } else if (findings.incident) {
      ++findings.incident->merged;
    } else {
      findings.incident = std::move(stall);
    }
  }
  if (findings.incident) last_dump_ = time;
  known_ = std::move(known);
  return findings;
}

std::optional<Incident> Stalls::overdue(Ticks time, const std::vector<Activity>& open,
                                        const ExemptIntervals& exempt) const {
  for (const Activity& range : open) {
    if (auto stall = breach(time, range, exempt)) return stall;
  }
  const auto implied = std::make_shared<StuckRangeRule>(RuleTiming{kLongestWait, 0, 0}, "");
  for (const Activity& range : open) {
    if (may_have_advanced(range, kLongestWait)) continue;
    if (quiet_time(range, exempt) > implied->limit_for(range)) {
      return Incident{0, implied, range, time, kLongestWait};
    }
  }
  return std::nullopt;
}

}  // namespace contprof
