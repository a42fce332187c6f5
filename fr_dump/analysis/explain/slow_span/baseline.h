// These choose the range to explain, and its baseline: the healthy ranges to compare it with.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "fr_dump/analysis/explain/slow_span/span_index.h"

namespace contprof::explain {

struct SlowSpan {
  Category category = Category::kSpan;
  std::string name;
  Range slow;
  std::string args;  // of `slow`, if a rule or the user chose it
  // If the subject is many ranges, these are they, and `slow` is a typical one.
  std::vector<Range> group;
  std::vector<Range> baseline;  // typical ones, the nearest in time first
  std::size_t baseline_count = 0;
  std::size_t slow_too = 0;  // others that were over the limit
  double usual_ms = 0;
  double spread_ms = 0;  // a robust standard deviation
  std::string likeness;
  std::string unlikeness;  // if no healthy range is of its size: "tokens=512 against a usual 16"
  bool is_first = false;   // of its name

  double extra_ms() const { return slow.ms() - usual_ms; }
  // What is still open matters more than what is over, if it is far beyond the usual.
  bool is_late_now() const {
    return (slow.flags & kUnfinished) != 0 && baseline_count != 0 &&
           slow.ms() > std::max(10 * usual_ms, 500.0);
  }
  // Whether it is slower than its baseline by this much, and by more than they differ.
  bool stands_out(double least_ms) const;
};

// It rounds down to one of the values, and is 0 for none.
double quantile(std::vector<double> values, double share);

// The largest ratio between the two ranges' sizes.
double size_distance(const Series& series, const Range& a, const Range& b);

// Ranges over the limit, if there is one, are not healthy.
SlowSpan with_baseline(const Chosen& chosen, double limit_ms = 0);

// Chooses what to explain when no rule and no user has.
struct Slowest {
  std::optional<SlowSpan> worst;  // the furthest beyond its baseline
  bool is_slow = false;
  std::optional<SlowSpan> warm_up;  // one that was passed over for being the first
};

// With `during`, among those that take up much of that time.
Slowest find_slowest(const SpanIndex& index, const RecordingInfo& info,
                     const std::optional<Period>& during = std::nullopt);

}  // namespace contprof::explain
