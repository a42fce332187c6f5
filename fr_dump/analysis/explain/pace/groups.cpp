#include "fr_dump/analysis/explain/pace/groups.h"

#include <algorithm>

#include "recorder/pace/onset.h"

namespace contprof::explain {

const Series* main_series(const SpanIndex& index) {
  const Series* found = nullptr;
  std::tuple<int, bool, double> most{};
  for (const auto& [key, series] : index.series) {
    double ms = 0;
    std::size_t count = 0;
    for (const Range& range : series.ranges) {
      if ((range.flags & kUnfinished) != 0) continue;
      ms += range.ms();
      ++count;
    }
    const int kind = series.category == Category::kStep   ? 2
                     : series.category == Category::kSpan ? 1
                                                          : 0;
    const std::tuple merit(kind, count >= 3, ms);
    if (count == 0 || series.is_training_phase || series.category == Category::kOp || merit <= most)
      continue;
    most = merit;
    found = &series;
  }
  return found;
}

std::vector<Range> ranges_within(const Series& series, Period time) {
  std::vector<Range> ranges;
  std::vector<double> ms;
  for (const Range& range : series.ranges) {
    if ((range.flags & kUnfinished) != 0 || !time.contains(range.time)) continue;
    ranges.push_back(range);
    ms.push_back(range.ms());
  }
  std::ranges::sort(ranges, {}, [](const Range& range) { return range.time.begin_ns; });
  // A wait in one step of eight, as for one of eight workers, is no pause.
  const double longest_ms = 3 * pace::median(std::move(ms));
  const auto is_long = [longest_ms](const Range& range) { return range.ms() > longest_ms; };
  const std::ptrdiff_t pauses = std::ranges::count_if(ranges, is_long);
  if (pauses <= std::max<std::ptrdiff_t>(1, std::ssize(ranges) / 12))
    std::erase_if(ranges, is_long);
  return ranges;
}

std::vector<Range> last_few(std::vector<Range> ranges) {
  double ms = 8000;
  constexpr std::ptrdiff_t kFewest = 8;
  constexpr std::ptrdiff_t kMost = 1024;
  auto first = ranges.end();
  while (first != ranges.begin() && ranges.end() - first < (ms > 0 ? kMost : kFewest))
    ms -= (--first)->ms();
  ranges.erase(ranges.begin(), first);
  return ranges;
}

double mean_ms(std::span<const Range> ranges) {
  double ms = 0;
  for (const Range& range : ranges) ms += range.ms() / static_cast<double>(ranges.size());
  return ms;
}

SlowSpan group_with_baseline(const Series& series, std::vector<Range> group,
                             const std::vector<Range>& before) {
  constexpr double kAlike = 1.1;
  constexpr double kComparable = 1.3;
  SlowSpan found;
  found.category = series.category;
  found.name = series.name;
  std::vector<double> uses(before.size());
  for (const Range& range : group) {
    const auto cost = [&](const Range& other) {
      return std::tuple(std::max(kAlike, size_distance(series, range, other)),
                        uses[&other - before.data()]);
    };
    const auto nearest = std::ranges::min_element(before, {}, cost);
    if (nearest == before.end() || std::get<0>(cost(*nearest)) > kComparable) continue;
    ++uses[nearest - before.begin()];
    found.group.push_back(range);
    found.baseline.push_back(*nearest);
  }
  const bool are_comparable = 4 * found.group.size() >= group.size();
  if (!are_comparable || series.size_names.empty()) {
    found.group = std::move(group);
    found.baseline = before;
    if (!are_comparable && !before.empty()) found.unlikeness = series.size_names.front();
  } else {
    found.likeness = series.size_names.front();
  }
  found.baseline_count = found.baseline.size();
  found.usual_ms = mean_ms(found.baseline);
  const double ms = mean_ms(found.group);
  found.slow =
      std::ranges::min(found.group, {}, [ms](const Range& one) { return std::abs(one.ms() - ms); });
  return found;
}

}  // namespace contprof::explain
