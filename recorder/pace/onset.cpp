#include "recorder/pace/onset.h"

#include <algorithm>
#include <numeric>

namespace contprof::pace {
namespace {

// How many ranges, counted from the end, are most clearly above that share of the rise. Values are
// clamped, so that one long pause does not move the answer.
double count_above(std::span<const Level> levels, double usual, double level, double share) {
  double sum = 0;
  double best_sum = 0;
  double count = 0;
  double best_count = levels.back().count;
  for (auto one = levels.rbegin(); one != levels.rend(); ++one) {
    const double risen = (one->value - usual) / (level - usual);
    sum += std::clamp(risen - share, -1.0, 1.0) * one->count;
    count += one->count;
    if (sum <= best_sum) continue;
    best_sum = sum;
    best_count = count;
  }
  return best_count;
}

}  // namespace

Onset find_onset(std::span<const Level> levels, double usual, double level) {
  const double low = count_above(levels, usual, level, 0.25);
  const double high = count_above(levels, usual, level, 0.75);
  const double middle = count_above(levels, usual, level, 0.5);
  // Noise moves one of the three, and a drift spreads them evenly.
  const bool is_drift = std::min(low - middle, middle - high) > high / 3;
  double count = is_drift ? low + (low - high) / 2 : middle;
  std::size_t first = levels.size();
  while (first > 0 && count > 0.5) count -= levels[--first].count;
  return {levels[std::min(first, levels.size() - 1)], is_drift};
}

double median(std::vector<double> values) {
  if (values.empty()) return 0;
  std::ranges::sort(values);
  return std::midpoint(values[(values.size() - 1) / 2], values[values.size() / 2]);
}

}  // namespace contprof::pace
