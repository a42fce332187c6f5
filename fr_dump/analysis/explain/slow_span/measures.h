// These are the sums and readings from which findings are argued.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "fr_dump/analysis/explain/slow_span/span_analysis.h"

namespace contprof::explain {

template <typename Key>
Key longest_of(const std::map<Key, double>& ms) {
  const auto by_ms = [](const auto& one) { return one.second; };
  return ms.empty() ? Key() : std::ranges::max_element(ms, {}, by_ms)->first;
}

struct CallTotals {
  double count = 0;
  double ms = 0;
  std::map<std::string_view, double> ms_by_detail;
};

// A gap's edge is a little off that of the step at which it was made.
inline constexpr double kAsGoodAsWhole = 0.99;
// How many of the ranges were recorded, with parts added up.
double ranges_outside(const IntervalSet& gaps, std::span<const Range> ranges);
// Whether the slow range or a healthy range does.
bool meets_op_gaps(const SpanAnalysis& analysis);

struct ManyCalls {
  double count = 0;
  double usual = 0;
  double longest_ms = 0;
};
// If the contribution went in far more collectives than usual, and in no long one.
std::optional<ManyCalls> many_calls_of(const SpanAnalysis& analysis,
                                       const Contribution& contribution);

// The slow range, or all of its group.
inline std::span<const Range> slow_ranges(const SpanAnalysis& analysis) {
  const SlowSpan& subject = analysis.subject;
  return subject.group.empty() ? std::span(&subject.slow, 1) : std::span(subject.group);
}

// Per range, or of one range what was recorded. With an empty name, of all.
CallTotals tally(const WindowData& window, IntervalMap<Named> Thread::*track,
                 std::span<const Range> ranges, std::string_view name);
std::string average_text(double count);
// "3 calls took 80 ms; its baseline average 3, in 2 ms".
std::string tally_text(const SpanAnalysis& analysis, IntervalMap<Named> Thread::*track,
                       std::string_view name, std::string_view noun);

// The counter's highest value in that time.
double highest(const std::vector<Reading>& readings, Period time);
// How far the counters whose names end so rose during the slow range.
double rise_of(const SpanAnalysis& analysis, std::string_view ending);
// The one that the thread waited in longest. Empty if unknown.
std::string_view system_call_of(const SpanAnalysis& analysis, const Contribution& contribution);

// Tells more ops from slower ops, and those from bigger inputs.
// The op with the most extra time, where some of the times are in gaps. Null if none is sure.
const Label* op_despite_gaps(const SpanAnalysis& analysis, const Contribution& contribution);
enum class OpChange : std::uint8_t { kUnknown, kMore, kBiggerInputs, kSlower };
OpChange change_of(const SpanAnalysis& analysis, const Contribution& contribution,
                   std::string_view op);
void add_op_evidence(const SpanAnalysis& analysis, const Contribution& contribution,
                     std::vector<std::string>& lines);

}  // namespace contprof::explain
