// A SlowdownWatch decides when a lasting change of pace is dumped, and keeps samples of healthy
// work to compare it with. It has no thread, lock or clock of its own.
#pragma once

#include <functional>
#include <memory>

#include "triggers/rules/builtin_rules.h"
#include "triggers/rules/pace.h"

namespace contprof {

// This rule is trigger_on(slowdown=...).
class SlowerPaceRule final : public Rule {
 public:
  SlowerPaceRule(double percent, Ticks cooldown, std::string pattern)
      : Rule({kNever, 0, cooldown}), percent_(percent), filter_(std::move(pattern)) {}

  double share() const { return percent_ / 100; }
  bool watches(const Activity& range) const { return filter_.has_whole(range); }
  Measure measure() const override { return Measure::kPace; }
  std::string describe() const override {
    return fmt::format("slowdown={:.5g}{}", percent_, filter_.suffix());
  }
  Ticks limit_for(const Activity& /*range*/) const override { return kNever; }

 private:
  double percent_;
  RangeFilter filter_;
};

class SlowdownWatch {
 public:
  static constexpr Ticks kPeriod = kTicksPerSecond / 4;

  // This gives the range's category and name, and whether it is a part.
  using Describe = std::function<Activity(const TimedRange& range)>;

  void set_rule(RuleId id, const std::shared_ptr<const Rule>& rule_or_null);
  bool has_rules() const { return !rules_.empty(); }

  // Gives the reason for a dump, if one is due. `dumped_at` is when another process of the job last
  // asked for such a dump, which stands for one of ours.
  std::optional<std::string> observe(std::span<const TimedRange> ranges, const Describe& describe,
                                     Ticks dumped_at);

  // Until then a change may be under way, whose explanation will need stacks.
  Ticks suspected_until() const { return suspected_until_; }
  // The time of which a sample is wanted, which the caller then gives to keep_sample().
  std::optional<Interval> take_wish() { return std::exchange(wish_, std::nullopt); }
  void keep_sample(Interval time, std::string dump);
  // docs/format.md describes them.
  void attach(const WallClock& clock, std::map<std::string, std::string>& attachments) const;

 private:
  struct Sample {
    Interval time;
    std::string dump;
  };
  struct Series {
    Activity like;
    Pace pace{};
    std::optional<Pace::Change> change{};
    double told_ratio = 0;
    std::shared_ptr<const Sample> sample{};
    bool wants_sample = false;
  };
  using Key = std::tuple<Category, std::uint32_t, decltype(TimedRange::phase)>;

  Series* series_for(const TimedRange& range, const Describe& describe);
  const SlowerPaceRule* strictest_for(const Activity& like) const;
  std::optional<std::string> judge(Series& series, const SlowerPaceRule& rule);
  void plan_sample(Series& series);

  std::map<RuleId, std::shared_ptr<const SlowerPaceRule>> rules_;
  std::map<Key, Series> series_;
  std::optional<Interval> wish_;
  Ticks dumped_at_ = -kNever;
  Ticks suspected_until_ = 0;
  int dumps_ = 0;
};

}  // namespace contprof
