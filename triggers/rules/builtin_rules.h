// These are the rules that trigger_on() and the options can set.
#pragma once

#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>
#include <string>
#include <utility>

#include "recorder/pace/phases.h"
#include "recorder/ring/duration_history.h"
#include "recorder/ring/notice_queue.h"
#include "triggers/rules/rule.h"

namespace contprof {

// The ranges that a rule watches: its `span` argument.
class RangeFilter {
 public:
  // A name or a shell wildcard. Empty selects all but NVTX and nested torch ranges.
  explicit RangeFilter(std::string pattern) : pattern_(std::move(pattern)) {}

  bool has(const Activity& range) const {
    if (!traits(range.category).timed) return false;
    if (pattern_.empty()) {
      // Libraries put NVTX ranges around whole runs and start-ups, so those have to be named.
      return range.category != Category::kNvtx &&
             !(from_torch(range.category) && range.inside_torch);
    }
    return range.name == pattern_ || fnmatch(pattern_.c_str(), range.name.c_str(), 0) == 0;
  }

  // With no pattern, the parts of a step are left to the step.
  bool has_whole(const Activity& range) const {
    return has(range) && !(pattern_.empty() && range.is_part);
  }

  // To follow a rule's limit in its description.
  std::string suffix() const { return pattern_.empty() ? "" : " span=" + pattern_; }

 private:
  std::string pattern_;
};

// An open step or phase may be the one that a finished loop left behind, so only its end can tell
// whether it is slow.
inline bool is_open_step(const Activity& range) {
  return range.is_open() && pace::is_step_or_phase(range.category, range.args);
}

// This rule is trigger_on(latency_ms=...).
class SlowRangeRule final : public Rule {
 public:
  // `shorthand` is the option, such as ttft_ms, that stands for both the limit and the pattern.
  SlowRangeRule(const RuleTiming& timing, std::string pattern, std::string shorthand = {})
      : Rule(timing), filter_(std::move(pattern)), shorthand_(std::move(shorthand)) {}

  Measure measure() const override { return Measure::kDuration; }
  std::string describe() const override {
    const double ms = to_seconds(timing().limit) * 1e3;
    if (!shorthand_.empty()) return fmt::format("{}={:.5g}", shorthand_, ms);
    return fmt::format("latency_ms={:.5g}{}", ms, filter_.suffix());
  }
  Ticks limit_for(const Activity& range) const override {
    return filter_.has(range) && !is_open_step(range) ? timing().limit : kNever;
  }

 private:
  RangeFilter filter_;
  std::string shorthand_;
};

// This rule is trigger_on(stall_s=...).
class StuckRangeRule final : public Rule {
 public:
  StuckRangeRule(const RuleTiming& timing, std::string pattern)
      : Rule(timing), filter_(std::move(pattern)) {}

  Measure measure() const override { return Measure::kTimeWithoutProgress; }
  std::string describe() const override {
    return fmt::format("stall_s={:.5g}{}", to_seconds(timing().limit), filter_.suffix());
  }
  Ticks limit_for(const Activity& range) const override {
    return filter_.has(range) && range.is_open() ? timing().limit : kNever;
  }

 private:
  RangeFilter filter_;
};

// This rule is trigger_on(outliers=...).
class UnusualRangeRule : public Rule {
 public:
  UnusualRangeRule(double factor, Ticks after, Ticks cooldown, std::string pattern)
      : Rule({DurationHistory::kSmallestExcess, after, cooldown}),
        factor_(factor),
        filter_(std::move(pattern)) {}

  Measure measure() const override { return Measure::kDurationForName; }
  std::string describe() const override {
    return fmt::format("outliers={:.5g}{}", factor_, filter_.suffix());
  }
  Ticks limit_for(const Activity& range) const override {
    const Baseline& baseline = range.baseline;
    if (baseline.ceiling == 0 || !filter_.has(range) || is_open_step(range)) return kNever;
    if (pace::is_phase(range.category, range.args)) return baseline.ceiling;
    return std::max({ticks_from_seconds(to_seconds(baseline.usual) * factor_), baseline.ceiling,
                     range.routine});
  }

 protected:
  const RangeFilter& filter() const { return filter_; }

 private:
  double factor_;
  RangeFilter filter_;
};

// This is the outlier rule of trigger_on(auto=True), which has to be silent for weeks.
class AutoOutlierRule final : public UnusualRangeRule {
 public:
  AutoOutlierRule(Ticks after, Ticks cooldown, std::string pattern)
      : UnusualRangeRule(5, after, cooldown, std::move(pattern)) {}

  std::string describe() const override { return "auto" + filter().suffix(); }
  Ticks limit_for(const Activity& range) const override {
    constexpr Ticks kSmallestExcess = ticks_from_ms(500);
    if (range.is_expected || !filter().has_whole(range)) return kNever;
    return std::max(UnusualRangeRule::limit_for(range), range.baseline.usual + kSmallestExcess);
  }
};

// This is the stall rule of trigger_on(auto=True).
class AutoStallRule final : public Rule {
 public:
  AutoStallRule(Ticks cooldown, std::string pattern)
      : Rule({kLongestWait, 0, cooldown}), filter_(std::move(pattern)) {}

  Measure measure() const override { return Measure::kTimeWithoutProgress; }
  bool learns_limit() const override { return true; }
  std::string describe() const override { return "auto" + filter_.suffix(); }
  Ticks limit_for(const Activity& range) const override {
    return filter_.has_whole(range) && range.is_open() ? range.quiet_limit : kNever;
  }

 private:
  RangeFilter filter_;
};

// This rule of trigger_on(auto=True) is for counters that are NaN or infinite.
class NonfiniteRule final : public Rule {
 public:
  NonfiniteRule() : Rule({kNever, 0, 0}) {}

  Measure measure() const override { return Measure::kCounterValue; }
  std::string describe() const override { return "auto"; }
  Ticks limit_for(const Activity& /*range*/) const override { return kNever; }
};

inline constexpr Ticks kDefaultCollectiveLimit = 60 * kTicksPerSecond;

// This rule is trigger_on(collective_timeout_s=...). A limit of kNever turns the default one off.
class CollectiveRule final : public Rule {
 public:
  explicit CollectiveRule(Ticks limit) : Rule({limit, 0, 0}) {}

  Measure measure() const override { return Measure::kTimeInCollective; }
  std::string describe() const override {
    if (timing().limit == kNever) return "collective_timeout_s=off";
    return fmt::format("collective_timeout_s={:.5g}", to_seconds(timing().limit));
  }
  Ticks limit_for(const Activity& range) const override {
    return range.category == Category::kCollective ? timing().limit : kNever;
  }
};

}  // namespace contprof
