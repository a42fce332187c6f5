#include "triggers/rules/memory_watch.h"

#include <fmt/core.h>

#include "base/text.h"
#include "dump/memory_report.h"
#include "recorder/memory/growth.h"

namespace contprof {
namespace {

// A model that is being loaded, or a cache that is being filled, looks the same for a while.
constexpr double kShortestOminousGrowthS = 8;
constexpr Ticks kLongestEpisodeGap = 600 * kTicksPerSecond;
constexpr std::int64_t kLongestWaitFarFromLimitNs = 4 * memory::kSecond;
constexpr Ticks kSameMemoryIncident = 5 * kTicksPerSecond;

}  // namespace

std::string NearLimitRule::describe() const { return fmt::format("memory={:.5g}", percent_); }

void MemoryWatch::set_rule(RuleId id, std::shared_ptr<const Rule> rule_or_null) {
  rules_.erase(id);
  if (auto rule = std::static_pointer_cast<const NearLimitRule>(std::move(rule_or_null)))
    rules_.emplace(id, ActiveRule{rule, rule->share()});
}

bool MemoryWatch::can_wait(const memory::Row& latest) const {
  // Growth heads for the limit only once it has taken two thirds.
  double share = 0.6;
  for (const auto& [id, active] : rules_) share = std::min(share, active.rule->share());
  return latest.end_ns - observed_ns_ < kLongestWaitFarFromLimitNs &&
         static_cast<double>(latest.used_high) < share * static_cast<double>(latest.limit);
}

std::optional<std::string> MemoryWatch::observe(const memory::History& history,
                                                memory::LimitKind limit, Ticks dumped_at) {
  if (history.empty() || history.back().limit == 0) return std::nullopt;
  const memory::Row& last = history.back();
  const Ticks time = last.end_ns / kTickNs;
  std::int64_t used = last.used_high;
  for (const memory::Row& row : history) {
    if (row.begin_ns > observed_ns_ && row.limit == last.limit)
      used = std::max(used, row.used_high);
  }
  observed_ns_ = last.end_ns;
  const double share = static_cast<double>(used) / static_cast<double>(last.limit);

  // It is heading for the limit if it need go on for only half as long again.
  std::optional<memory::Growth> growth = memory::find_growth_of_used(history);
  const auto left = static_cast<double>(last.limit - last.used_low);
  if (growth && (growth->has_ended || growth->seconds() < kShortestOminousGrowthS ||
                 left > growth->bytes / 2)) {
    growth.reset();
  }

  bool fires = false;
  for (auto& [id, active] : rules_) {
    const Ticks cooldown = active.rule->timing().cooldown;
    if (share >= active.rule->share()) active.near_at = time;
    if (time - active.near_at > std::max(cooldown, kLongestEpisodeGap))
      active.next_share = active.rule->share();
    const bool is_near = share >= active.next_share;
    const bool is_heading = growth && active.fired_at < growth->begin_ns / kTickNs;
    if (!(is_near || is_heading) || time - active.fired_at < cooldown) continue;
    if (is_near) active.next_share = share + std::max((1 - share) / 2, 0.02);
    active.fired_at = time;
    fires = true;
  }
  if (!fires || time - dumped_at < kSameMemoryIncident) return std::nullopt;
  std::string reason = "memory is at " + share_of_limit(used, last.limit, limit);
  if (growth && left > 0) {
    reason +=
        ", and at this rate has " + format_long_time(left / growth->bytes_per_second()) + " left";
  }
  return reason;
}

}  // namespace contprof
