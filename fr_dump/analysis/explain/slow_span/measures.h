// Sums and readings from which findings are argued.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <string>

#include "fr_dump/analysis/explain/slow_span/examination.h"

namespace contprof::causes {

template <typename Key>
Key longest_of(const std::map<Key, double>& ms) {
  const auto by_ms = [](const auto& one) { return one.second; };
  return ms.empty() ? Key() : std::ranges::max_element(ms, {}, by_ms)->first;
}

struct Tally {
  double count = 0;
  double ms = 0;
  std::map<std::string_view, double> ms_by_detail;
};

// A gap's edge is a little off that of the step at which it was made.
inline constexpr double kAsGoodAsWhole = 0.99;
// How many of the ranges were recorded, with parts added up.
double ranges_outside(const Times& gaps, std::span<const Range> ranges);
// Whether the slow range or a peer does.
bool meets_op_gaps(const Examination& found);

struct ManyCalls {
  double count = 0;
  double usual = 0;
  double longest_ms = 0;
};
// If the share went in far more collectives than usual, and in no long one.
std::optional<ManyCalls> many_calls_of(const Examination& found, const Share& share);

// Per range, or of one range what was recorded. With an empty name, of all.
Tally tally(const Scene& scene, Track<Named> Thread::*track, std::span<const Range> ranges,
            std::string_view name);
std::string average_text(double count);
// "3 calls took 80 ms; its peers average 3, in 2 ms".
std::string tally_text(const Examination& found, Track<Named> Thread::*track, std::string_view name,
                       std::string_view noun);

// The counter's highest value in that time.
double highest(const std::vector<Reading>& readings, Period time);
// How far the counters whose names end so rose during the slow range.
double rise_of(const Examination& found, std::string_view ending);
// The one that the thread waited in longest. Empty if unknown.
std::string_view system_call_of(const Examination& found, const Share& share);

}  // namespace contprof::causes
