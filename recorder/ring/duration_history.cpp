#include "recorder/ring/duration_history.h"

#include <algorithm>
#include <functional>

#include "recorder/ring/shared_bytes.h"

namespace contprof {
namespace {

// The first few calls compile and fill caches, so they say nothing about the later ones.
constexpr std::uint64_t kColdCalls = 3;
constexpr std::uint64_t kWarmUpCalls = 20;
constexpr Ticks kForgottenAfter = 600 * kTicksPerSecond;
constexpr float kSmallestMargin = 1.5;
constexpr float kLargestMargin = 10;

std::uint64_t history_key(Category category, std::string_view name) {
  // An open entry may hold only the start of a long name.
  const std::uint64_t hash = std::hash<std::string_view>()(name.substr(0, 200));
  return (hash + index_of(category)) | std::uint64_t{1} << 63;
}

}  // namespace

std::size_t DurationHistory::find(std::uint64_t key) const {
  const std::size_t first = key % (kRows / kWays) * kWays;
  for (std::size_t row = first; row < first + kWays; ++row) {
    if (rows_[row].key.load(kRelaxed) == key) return row;
  }
  return kRows;
}

// The name that was seen least often gives way, so a flood of new ones displaces only itself.
std::size_t DurationHistory::claim(std::uint64_t key, Ticks time) {
  const std::size_t first = key % (kRows / kWays) * kWays;
  std::size_t weakest = kRows;
  std::pair<std::uint64_t, Ticks> least{kWarmUpCalls, 0};
  for (std::size_t row = first; row < first + kWays; ++row) {
    const Ticks last_used = rows_[row].last_used.load(kRelaxed);
    const std::pair<std::uint64_t, Ticks> worth{
        time - last_used > kForgottenAfter ? 0 : rows_[row].count.load(kRelaxed), last_used};
    if (worth >= least) continue;
    least = worth;
    weakest = row;
  }
  if (weakest == kRows) return kRows;
  rows_[weakest].count.store(0, kRelaxed);
  rows_[weakest].key.store(key, kRelaxed);
  return weakest;
}

Baseline DurationHistory::add(Category category, std::string_view name, Ticks duration,
                              Ticks time) {
  const std::uint64_t key = history_key(category, name);
  std::size_t row = find(key);
  if (row == kRows) row = claim(key, time);
  if (row == kRows) return {};
  const Baseline before = duration > kSmallestExcess ? baseline_for(row, duration) : Baseline{};
  const std::uint64_t count = rows_[row].count.load(kRelaxed);
  if (count >= kColdCalls) {
    durations_[row][(count - kColdCalls) % kKept].store(static_cast<float>(duration), kRelaxed);
  }
  rows_[row].count.store(count + 1, kRelaxed);
  rows_[row].last_used.store(time, kRelaxed);
  return duration > before.ceiling ? before : Baseline{};
}

Baseline DurationHistory::baseline(Category category, std::string_view name) const {
  const std::size_t row = find(history_key(category, name));
  return row == kRows ? Baseline{} : baseline_for(row, kNever);
}

Baseline DurationHistory::baseline_for(std::size_t row, Ticks duration) const {
  const std::uint64_t count = rows_[row].count.load(kRelaxed);
  if (count < kWarmUpCalls) return {0, 0, count};
  const std::size_t size = std::min<std::size_t>(count - kColdCalls, kKept);
  std::array<float, kKept> sorted;  // NOLINT(*-member-init)
  int as_slow = 0;
  for (std::size_t i = 0; i < size; ++i) {
    sorted[i] = durations_[row][i].load(kRelaxed);
    if (sorted[i] * kSmallestMargin >= static_cast<float>(duration) && ++as_slow == 2) return {};
  }
  const float latest = sorted[(count - kColdCalls - 1) % kKept];
  std::sort(sorted.begin(), sorted.begin() + size);

  // One freak must not hide the next, so the slowest counts only while it is the latest: then it
  // may be the start of a lasting change.
  const float high = sorted[size - 2];
  // The further the slowest are from the rest, the further the next may be from them. A short
  // history has seen less of the tail.
  const float stretch = high / std::max(sorted[size / 2], 1.0F);
  const float margin =
      std::clamp(size < kKept ? stretch * stretch : stretch, kSmallestMargin, kLargestMargin);
  const auto usual = static_cast<Ticks>(sorted[size / 2]);
  const float reach = std::max(high * margin, latest * kSmallestMargin);
  // The least excess keeps the jitter of short spans from counting as outliers.
  return {usual, std::max(static_cast<Ticks>(reach), usual + kSmallestExcess), count};
}

}  // namespace contprof
