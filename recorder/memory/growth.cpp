#include "recorder/memory/growth.h"

#include <algorithm>
#include <cmath>

namespace contprof::memory {
namespace {

constexpr std::int64_t kShortestGrowth = 2 * kSecond;
constexpr std::int64_t kLongestImports = 60 * kSecond;
constexpr double kSmallestGrowth = 16 * kMiB;
constexpr double kSmallestShareGrown = 0.02;

// Importing is steady growth too, but it shows in the size of the code.
bool is_importing(std::span<const Row> rows, std::int64_t begin, std::int64_t end) {
  if (end - begin > kLongestImports) return false;
  int changes = 0;
  for (std::size_t i = 1; i < rows.size(); ++i) {
    if (rows[i].end_ns > begin && rows[i].begin_ns < end && rows[i].code != rows[i - 1].code)
      ++changes;
  }
  return changes >= 2 && end - begin < std::int64_t{4} * changes * kSecond;
}

// Each of the first three quarters must add its part. The last would only show the phase of a
// sawtooth.
bool rises_steadily(const Floor& floor, std::int64_t begin, std::int64_t end) {
  const std::int64_t quarter = (end - begin) / 4;
  const std::array levels{floor.at(begin), floor.at(begin + quarter), floor.at(begin + 2 * quarter),
                          floor.at(begin + 3 * quarter)};
  const double rise = levels[3] - levels[0];
  for (std::size_t i = 1; i < levels.size(); ++i) {
    if (levels[i] - levels[i - 1] < rise / 8) return false;
  }
  return rise * 4 / 3 >= std::max(kSmallestGrowth, kSmallestShareGrown * levels[0]) &&
         !is_importing(floor.rows(), begin, end);
}

// This lays a line through the middle half of a steady rise, and follows it outwards for as long as
// the floor keeps to it. So neither a start-up before it nor a spike after it counts.
Growth measure(const Floor& floor, std::int64_t begin, std::int64_t end) {
  const std::span<const Row> rows = floor.rows();
  const std::int64_t quarter = (end - begin) / 4;
  const std::int64_t from = begin + quarter;
  const std::int64_t to = end - quarter;
  const double base = floor.at(from);
  const double slope = (floor.at(to) - base) / static_cast<double>(to - from);
  const auto line = [&](std::int64_t ns) { return base + slope * static_cast<double>(ns - from); };
  const auto distance = [&](std::size_t i) {
    return std::abs(floor.of_row(i) - line(rows[i].begin_ns));
  };
  std::size_t first = std::ranges::lower_bound(rows, from, {}, &Row::begin_ns) - rows.begin();
  double scatter = 0;
  for (std::size_t i = first; i < rows.size() && rows[i].begin_ns <= to; ++i)
    scatter = std::max(scatter, distance(i));
  const double tolerance = 1.5 * scatter + 0.02 * (line(end) - line(begin));
  while (first > 0 && distance(first - 1) <= tolerance) --first;

  Growth growth{first < rows.size() ? std::min(from, rows[first].begin_ns) : from, end};
  const double start = floor.at(growth.begin_ns);
  growth.bytes = std::min(floor.at(end), line(end) + tolerance) - start;

  // It has ended if it has been level for much longer than it ever paused.
  const std::int64_t present = rows.back().end_ns;
  const std::int64_t length = end - growth.begin_ns;
  const double noise = 0.02 * growth.bytes;
  const double plateau = floor.at(std::min(end, present - length / 12));
  std::int64_t level_since = present;
  std::int64_t rose_at = growth.begin_ns;
  std::int64_t longest_pause = 0;
  double risen_to = start;
  for (std::size_t i = first; i < rows.size() && level_since == present; ++i) {
    if (floor.of_row(i) >= plateau - noise) level_since = rows[i].begin_ns;
    if (floor.of_row(i) < risen_to + noise) continue;
    longest_pause = std::max(longest_pause, rows[i].begin_ns - rose_at);
    rose_at = rows[i].begin_ns;
    risen_to = floor.of_row(i);
  }
  growth.has_ended =
      end != present ||
      present - level_since > std::max({kShortestGrowth, length / 6, 2 * longest_pause});
  if (growth.has_ended) {
    growth.end_ns = std::clamp(level_since, from + 1, end);
    growth.bytes = plateau - start;
  }
  return growth;
}

}  // namespace

Floor::Floor(std::span<const Row> rows, std::int64_t Row::*column)
    : rows_(rows), values_(rows.size()) {
  double least = HUGE_VAL;
  for (std::size_t i = rows.size(); i-- > 0;)
    values_[i] = least = std::min(least, static_cast<double>(rows[i].*column));
}

double Floor::at(std::int64_t ns) const {
  const std::size_t next = std::ranges::upper_bound(rows_, ns, {}, &Row::begin_ns) - rows_.begin();
  if (next == 0) return values_.front();
  if (next == rows_.size()) return values_.back();
  const std::int64_t before = rows_[next - 1].begin_ns;
  return std::lerp(
      values_[next - 1], values_[next],
      static_cast<double>(ns - before) / static_cast<double>(rows_[next].begin_ns - before));
}

std::optional<Growth> find_growth(std::span<const Row> rows, std::int64_t Row::*column) {
  if (rows.empty()) return std::nullopt;
  const Floor floor(rows, column);
  const std::int64_t oldest = rows.front().begin_ns;
  const std::int64_t present = rows.back().end_ns;
  for (std::int64_t ago = 0; present - ago - oldest >= kShortestGrowth;
       ago = std::max(kShortestGrowth, ago + ago / 3)) {
    // What is short beside its age lies in too few rows to be judged.
    const std::int64_t shortest = std::max(kShortestGrowth, ago / 2);
    const std::int64_t end = present - ago;
    for (std::int64_t length = end - oldest; length >= shortest; length -= length / 5) {
      if (rises_steadily(floor, end - length, end)) return measure(floor, end - length, end);
    }
  }
  return std::nullopt;
}

std::optional<Growth> find_growth_of_used(std::span<const Row> rows) {
  std::size_t same = 0;
  while (same < rows.size() && rows[rows.size() - 1 - same].limit == rows.back().limit) ++same;
  return find_growth(rows.last(same), &Row::used_low);
}

std::optional<Growth> find_own_growth(std::span<const Row> rows, LimitKind limit) {
  const std::optional<Growth> resident = find_growth(rows, &Row::own_low);
  const std::optional<Growth> mapped = is_rlimit(limit) ? find_growth_of_used(rows) : std::nullopt;
  const auto weight = [](const std::optional<Growth>& growth, double factor) {
    return growth ? std::pair(!growth->has_ended, factor * growth->bytes) : std::pair(false, 0.0);
  };
  // Address space grows by more than is ever used, as with each new thread.
  return weight(mapped, 1) > weight(resident, 1.5) ? mapped : resident;
}

}  // namespace contprof::memory
