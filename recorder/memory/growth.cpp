#include "recorder/memory/growth.h"

#include <algorithm>
#include <cmath>
#include <utility>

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

// A Line is laid through the middle half of a steady rise.
struct Line {
  Line(const Floor& floor, std::int64_t begin, std::int64_t end)
      : from(begin + (end - begin) / 4),
        to(end - (end - begin) / 4),
        base(floor.at(from)),
        slope((floor.at(to) - base) / static_cast<double>(to - from)) {
    double scatter = 0;
    for (const Row& row : floor.rows()) {
      if (row.begin_ns >= from && row.begin_ns <= to)
        scatter = std::max(scatter, std::abs(floor.at(row.begin_ns) - at(row.begin_ns)));
    }
    tolerance = 1.5 * scatter + 0.02 * rise(begin, end);
  }

  double rise(std::int64_t begin, std::int64_t end) const {
    return slope * static_cast<double>(end - begin);
  }
  double at(std::int64_t ns) const { return base + rise(from, ns); }

  std::int64_t from;
  std::int64_t to;
  double base;
  double slope;
  double tolerance = 0;
};

// Growth goes back for as long as the floor keeps to its line, or rises at a like rate. So neither
// a start-up nor a level time before it counts.
std::int64_t begin_of(const Floor& floor, const Line& line) {
  std::int64_t begin = line.from;
  for (auto row = floor.rows().rbegin(); row != floor.rows().rend(); ++row) {
    const std::int64_t ns = row->begin_ns;
    if (ns >= begin) continue;
    const double rise = floor.at(begin) - floor.at(ns);
    const double expected = line.rise(ns, begin);
    const bool is_alike = rise > expected / 4 && rise < 2 * expected;
    if (is_alike || std::abs(floor.at(ns) - line.at(ns)) <= line.tolerance) {
      begin = ns;
    } else if (begin - ns > (line.to - line.from) / 4) {
      break;
    }
  }
  return begin;
}

// It has ended if it has been level for much longer than it ever paused.
void find_end(const Floor& floor, Growth& growth) {
  const std::int64_t present = floor.rows().back().end_ns;
  const std::int64_t length = growth.end_ns - growth.begin_ns;
  const double noise = 0.02 * growth.bytes;
  // The very end may be on a tooth.
  const double plateau = floor.at(std::min(growth.end_ns, present - length / 12));
  std::int64_t level_since = present;
  std::int64_t rose_at = growth.begin_ns;
  std::int64_t before = growth.begin_ns;
  std::int64_t longest_pause = 0;
  for (const Row& row : floor.rows()) {
    if (row.begin_ns <= growth.begin_ns || level_since != present) continue;
    const double level = floor.at(row.begin_ns);
    if (level >= plateau - noise) level_since = row.begin_ns;
    // The rise may have come at any time in the row before.
    if (level >= floor.at(rose_at) + noise)
      longest_pause = std::max(longest_pause, before - std::exchange(rose_at, row.begin_ns));
    before = row.begin_ns;
  }
  growth.has_ended =
      growth.end_ns != present ||
      present - level_since > std::max({kShortestGrowth, length / 6, 3 * longest_pause});
  if (!growth.has_ended) return;
  growth.end_ns = std::min(level_since, growth.end_ns);
  growth.bytes = plateau - floor.at(growth.begin_ns);
}

// A start-up can rise as fast as a leak in the steps that follow it, and is no part of that.
std::int64_t after_start_up(std::span<const Row> rows, std::int64_t begin, std::int64_t end) {
  const auto first_step = std::ranges::find_if(rows, [](const Row& row) { return row.steps > 0; });
  const bool is_of_steps =
      first_step != rows.end() && first_step->end_ns < begin + (end - begin) / 2;
  return is_of_steps ? std::max(begin, first_step->begin_ns) : begin;
}

Growth measure(const Floor& floor, std::int64_t begin, std::int64_t end) {
  const Line line(floor, begin, end);
  Growth growth{after_start_up(floor.rows(), begin_of(floor, line), end), end};
  // It may have sped up, but a spike at the end is no part of it.
  const std::int64_t lately = end - (end - begin) / 12;
  const double sped_up = std::min(floor.at(lately) + line.rise(lately, end),
                                  line.at(end) + 2 * line.rise(line.to, end));
  growth.bytes = std::min(floor.at(end), std::max(line.at(end) + line.tolerance, sped_up)) -
                 floor.at(growth.begin_ns);
  find_end(floor, growth);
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

std::span<const Row> under_last_limit(std::span<const Row> rows) {
  std::size_t same = 0;
  while (same < rows.size() && rows[rows.size() - 1 - same].limit == rows.back().limit) ++same;
  return rows.last(same);
}

std::optional<Growth> find_growth_of_used(std::span<const Row> rows) {
  return find_growth(under_last_limit(rows), &Row::used_low);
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
