#include "triggers/rules/slowdown_watch.h"

#include <set>

#include "base/quantities.h"
#include "dump/json.h"
#include "recorder/event_names.h"

namespace contprof {
namespace {
namespace slowing {

constexpr std::size_t kMostSeries = 32;
constexpr std::size_t kMostSamples = 4;
constexpr Ticks kSuspicion = 2 * kTicksPerSecond;
constexpr Ticks kForgottenAfter = 3600 * kTicksPerSecond;
constexpr Ticks kLongestBackoff = 24 * 3600 * kTicksPerSecond;

std::string reason_for(const Activity& like, const Pace::Change& change, Ticks time) {
  const bool are_steps = like.category == Category::kStep;
  return fmt::format(
      "{} {} {:.0f}% slower, {} against a usual {}, {}",
      are_steps ? "steps have" : '"' + like.name + "\" has",
      change.onset.is_drift ? "drifted" : "become", 100 * (change.ratio - 1),
      format_seconds(change.ms / 1e3), format_seconds(change.ms / change.ratio / 1e3),
      are_steps ? fmt::format("since about step {}", change.onset.first.number)
                : "for " + format_seconds(to_seconds(time - change.onset.first.begin)));
}

}  // namespace slowing
}  // namespace

void SlowdownWatch::set_rule(RuleId id, const std::shared_ptr<const Rule>& rule_or_null) {
  rules_.erase(id);
  if (rule_or_null) rules_[id] = std::static_pointer_cast<const SlowerPaceRule>(rule_or_null);
}

const SlowerPaceRule* SlowdownWatch::strictest_for(const Activity& like) const {
  const SlowerPaceRule* found = nullptr;
  for (const auto& [id, rule] : rules_) {
    if (rule->watches(like) && (found == nullptr || rule->share() < found->share()))
      found = rule.get();
  }
  return found;
}

SlowdownWatch::Series* SlowdownWatch::series_for(const TimedRange& range,
                                                 const Describe& describe) {
  const Key key{range.category, range.name_id, range.phase};
  if (const auto known = series_.find(key); known != series_.end()) return &known->second;
  Activity like = describe(range);
  if (strictest_for(like) == nullptr) return nullptr;
  if (series_.size() == slowing::kMostSeries) {
    const auto is_kept = [&range](const Pace& pace) {
      return pace.has_blocks() && range.end - pace.last_end() < slowing::kForgottenAfter;
    };
    const auto weakest = std::ranges::min_element(series_, {}, [&](const auto& one) {
      return std::pair(is_kept(one.second.pace), one.second.pace.last_end());
    });
    if (is_kept(weakest->second.pace)) return nullptr;
    series_.erase(weakest);
  }
  return &series_.emplace(key, Series{std::move(like)}).first->second;
}

std::optional<std::string> SlowdownWatch::observe(std::span<const TimedRange> ranges,
                                                  const Describe& describe, Ticks dumped_at) {
  dumped_at_ = std::max(dumped_at_, dumped_at);
  std::optional<std::string> reason;
  for (const TimedRange& range : ranges) {
    Series* series = series_for(range, describe);
    if (series == nullptr || !series->pace.add(range)) continue;
    // The first step may have come since, and made it a part.
    const SlowerPaceRule* rule = strictest_for(series->like = describe(range));
    series->change = rule != nullptr ? series->pace.change(rule->share()) : std::nullopt;
    if (rule == nullptr) continue;
    plan_sample(*series);
    if (series->pace.is_slowing(rule->share())) suspected_until_ = range.end + slowing::kSuspicion;
    if (std::optional<std::string> found = judge(*series, *rule)) reason = std::move(found);
  }
  return reason;
}

// A dump covers every change that had begun by then, until that is twice as slow. A pace that comes
// and goes is dumped ever less often.
std::optional<std::string> SlowdownWatch::judge(Series& series, const SlowerPaceRule& rule) {
  if (!series.change) return std::nullopt;
  const Ticks time = series.pace.last_end();
  if (series.change->onset.first.begin <= dumped_at_) {
    if (series.told_ratio == 0) series.told_ratio = series.change->peak;
    if (series.change->ratio < 2 * series.told_ratio) return std::nullopt;
  }
  const Ticks cooldown = rule.timing().cooldown;
  const Ticks backoff = std::min(cooldown, slowing::kLongestBackoff)
                        << 2 * std::clamp(dumps_ - 1, 0, 8);
  if (time - dumped_at_ < std::max(cooldown, std::min(backoff, slowing::kLongestBackoff)))
    return std::nullopt;
  for (auto& [key, other] : series_) other.told_ratio = 0;
  series.told_ratio = series.change->peak;
  dumped_at_ = time;
  ++dumps_;
  return slowing::reason_for(series.like, *series.change, time);
}

// One sample serves all names that were healthy in its time.
void SlowdownWatch::plan_sample(Series& series) {
  const std::optional<Interval> wanted = series.pace.time_to_sample();
  if (!wanted) return;
  std::set<const Sample*> others;
  for (const auto& [key, other] : series_) {
    if (other.sample == nullptr || &other == &series) continue;
    if (2 * other.sample->time.within(*wanted).length() >= wanted->length()) {
      series.sample = other.sample;
      return series.pace.note_sample();
    }
    others.insert(other.sample.get());
  }
  if (others.size() >= slowing::kMostSamples) return;
  series.wants_sample = true;
  series.pace.note_sample();
  wish_ = {std::min(wanted->start, wish_.value_or(*wanted).start), wanted->end};
}

void SlowdownWatch::keep_sample(Interval time, std::string dump) {
  const auto sample = std::make_shared<const Sample>(Sample{time, std::move(dump)});
  for (auto& [key, series] : series_) {
    if (std::exchange(series.wants_sample, false)) series.sample = sample;
  }
}

void SlowdownWatch::attach(const WallClock& clock,
                           std::map<std::string, std::string>& attachments) const {
  std::string text;
  Json json(text);
  json.open('[');
  bool has_any = false;
  for (const auto& [key, series] : series_) {
    if (series.sample == nullptr) continue;
    const std::string name = fmt::format("baseline.{}", series.sample->time.start);
    attachments.try_emplace(name, series.sample->dump);
    json.open('{').field("category", traits(series.like.category).name);
    json.field("name", series.like.name).field("phase", unpadded(std::get<2>(key)));
    json.field("baseline", name).field("begin_ns", clock.ns(series.sample->time.start));
    json.field("end_ns", clock.ns(series.sample->time.end));
    if (const std::optional<Pace::Change>& change = series.change) {
      json.field("ratio", change->ratio).field("since_ns", clock.ns(change->onset.first.begin));
      json.field("since_number", change->onset.first.number);
      json.field("is_drift", change->onset.is_drift);
    }
    json.close('}');
    has_any = true;
  }
  json.close(']');
  if (has_any) attachments[std::string(kPaceAttachment)] = std::move(text);
}

}  // namespace contprof
