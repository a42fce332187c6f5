#include "triggers/rules/pace.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace contprof {
namespace {
namespace pacing {

constexpr double kRangesInBlock = 16;
constexpr Ticks kShortestBlock = ticks_from_ms(800);
constexpr Ticks kLongSample = 8 * kTicksPerSecond;
constexpr std::size_t kBlocksToLast = 4;
constexpr std::uint64_t kFewestUsual = 3;
// After this many blocks, the usual can only fall.
constexpr std::uint64_t kBlocksToSettle = 8;
constexpr std::size_t kMostPast = 64;
constexpr std::size_t kMostJumps = 64;
constexpr std::size_t kEnoughJumps = 24;
constexpr std::size_t kMostLevels = 128;
constexpr std::size_t kMostClasses = 64;
constexpr std::size_t kFewestOfASize = 5;
constexpr double kEnoughOfASize = 64;
// These are in standard deviations of a block.
constexpr double kErrorsOfMedian = 3.5;
constexpr double kErrorsOfEach = 2;
// These turn the ninth decile and the mean of normal values' differences into their standard
// deviation.
constexpr double kLargeJump = 2.33;
constexpr double kMeanJump = 1.128;

void push_latest(std::deque<double>& values, double value, std::size_t most) {
  values.push_back(value);
  if (values.size() > most) values.pop_front();
}

double median_of(const std::deque<double>& values) {
  return pace::median({values.begin(), values.end()});
}

// A median would overlook hiccups that come in every few blocks. Two may be the change itself.
double large_jump_among(const std::deque<double>& jumps) {
  std::vector<double> sorted(jumps.begin(), jumps.end());
  std::ranges::sort(sorted, std::greater());
  return sorted[std::max<std::size_t>(sorted.size() / 10, 2)];
}

// It joins the two neighbours that are shortest for their age.
void coarsen(std::vector<pace::Level>& levels) {
  double age = 0;
  std::pair<double, std::size_t> best{HUGE_VAL, 0};
  for (std::size_t i = levels.size() - 1; i-- > 0;) {
    age += levels[i + 1].count;
    best = std::min(best, {(levels[i].count + levels[i + 1].count) / age, i});
  }
  pace::Level& first = levels[best.second];
  const pace::Level& second = levels[best.second + 1];
  first.count += second.count;
  first.value = std::lerp(first.value, second.value, second.count / first.count);
  levels.erase(levels.begin() + static_cast<std::ptrdiff_t>(best.second) + 1);
}

}  // namespace pacing
}  // namespace

void Pace::Tier::add(double value) {
  if (!recent.empty()) {
    pacing::push_latest(jumps, 2 * std::abs(value - recent.back()) / (value + recent.back()),
                        pacing::kMostJumps);
  }
  recent.push_back(value);
  if (recent.size() <= pacing::kBlocksToLast) return;
  if (aged++ % stride == 0) past.push_back(recent.front());
  recent.pop_front();
  if (past.size() == pacing::kMostPast) {
    for (std::size_t i = 0; i < past.size() / 2; ++i) past[i] = past[2 * i];
    past.resize(past.size() / 2);
    stride *= 2;
  }
  // So a drift does not drag it along, and a faster pace counts once it has been the commoner one.
  const double middle = pace::median(past);
  usual = aged <= pacing::kBlocksToSettle ? middle : std::min(usual, middle);
}

// The first size is the unit of all others. A later one may take longer only by being larger.
void Pace::begin_class(SizeClass& sizes, const pace::Size& size) const {
  sizes.time = pace::median(std::exchange(sizes.first, {}));
  sizes.is_fixed = std::ranges::none_of(classes_, [](auto& one) { return one.second.is_fixed; });
  double most = HUGE_VAL;
  for (const auto& [kind, other] : classes_) {
    if (size.keys == 1 && other.count >= pacing::kRangesInBlock)
      most = std::min(most, other.time * std::pow(std::max(1.0, sizes.amount / other.amount), 2));
  }
  if (sizes.time < 1.3 * most) return;
  sizes.time = most;
  sizes.is_fixed = true;
}

std::optional<double> Pace::expected_time(const pace::Size& size, double time) {
  if (classes_.size() == pacing::kMostClasses && !classes_.contains(size.kind)) {
    const auto rarest =
        std::ranges::min_element(classes_, {}, [](const auto& one) { return one.second.count; });
    if (rarest->second.count >= pacing::kEnoughOfASize) return std::nullopt;
    classes_.erase(rarest);
  }
  SizeClass& sizes = classes_[size.kind];
  const bool learns = ++sizes.count <= pacing::kEnoughOfASize && !sizes.is_fixed;
  if (sizes.time == 0) sizes.amount += (size.amount - sizes.amount) / sizes.count;
  const double scale = std::max(1.0, size.amount / sizes.amount);
  const double seen = time / scale / typical_;
  if (sizes.time == 0) {
    sizes.first.push_back(seen);
    if (sizes.first.size() == pacing::kFewestOfASize) begin_class(sizes, size);
    return std::nullopt;
  }
  const double expected = sizes.time * scale;
  if (learns) sizes.time += (std::min(seen, 2 * sizes.time) - sizes.time) / sizes.count;
  ++sizes.in_block;
  return expected;
}

bool Pace::add(const TimedRange& range) {
  const auto time = static_cast<double>(std::max<Ticks>(range.end - range.start, 1));
  block_.end = range.end;
  const std::optional<double> expected = expected_time(range.size, time);
  if (!expected) return false;
  const double ratio = time / *expected;
  if (block_.level.count == 0) block_.level = {range.start, range.number, 0, 0};
  if (block_.level.count++ != 0) block_.jumps += std::abs(ratio - block_.last_ratio);
  block_.last_ratio = ratio;
  block_.time += time;
  block_.expected += *expected;
  if (ratio * block_.slowest.second >= block_.slowest.first) block_.slowest = {time, *expected};
  block_.clipped += std::min(ratio, 2 * typical_);
  if (block_.level.count < pacing::kRangesInBlock ||
      range.end - block_.level.begin < pacing::kShortestBlock) {
    return false;
  }
  end_block();
  return true;
}

void Pace::end_block() {
  const double count = block_.level.count;
  // The slowest is left out, since it may be a pause.
  const double value = block_.level.value =
      (block_.time - block_.slowest.first) / (block_.expected - block_.slowest.second);
  const double scatter = block_.jumps / (count - 1) / pacing::kMeanJump / value;
  pacing::push_latest(block_errors_, scatter / std::sqrt(count), pacing::kEnoughJumps);
  double variance = 0;
  double unsampled = 0;
  for (auto& [kind, sizes] : classes_) {
    const double share = std::exchange(sizes.in_block, 0) / count;
    if (share > 0) sizes.last_block = blocks_ + 1;
    if (!sizes.is_sampled) unsampled += share;
    if (!sizes.is_fixed) variance += share * share / std::min(sizes.count, pacing::kEnoughOfASize);
  }
  unsampled_blocks_ = unsampled > 0.5 ? unsampled_blocks_ + 1 : 0;
  error_of_sizes_ = scatter * std::sqrt(2 * variance);
  typical_ = block_.clipped / count;
  ms_ = 1e3 * block_.expected / count / kTicksPerSecond;

  levels_.push_back(block_.level);
  if (levels_.size() > pacing::kMostLevels) pacing::coarsen(levels_);
  tiers_[0].add(value);
  std::uint64_t blocks = ++blocks_;
  // A median leaves out the pauses that come only now and then.
  for (std::size_t i = 1; i < tiers_.size() && blocks % pacing::kBlocksToLast == 0; ++i) {
    tiers_[i].add(tiers_[i - 1].level());
    blocks /= pacing::kBlocksToLast;
  }
  block_ = {.end = block_.end};
}

std::optional<Pace::Change> Pace::change(double share) const {
  double least_error = pacing::median_of(block_errors_);
  for (const Tier& tier : tiers_) {
    if (tier.aged < pacing::kFewestUsual) break;
    // Differences between neighbours measure the noise, and a drift or a shift hardly adds to them.
    double error = pacing::large_jump_among(tier.jumps) / pacing::kLargeJump;
    if (tier.jumps.size() < pacing::kEnoughJumps) error = std::max(error, least_error);
    least_error = error * 0.55;
    const auto known = static_cast<double>(std::min(tier.aged, pacing::kBlocksToSettle));
    error = std::hypot(error * std::sqrt(1 + 1.57 / known), error_of_sizes_);
    const double rise = tier.level() / tier.usual - 1;
    const double least_rise = std::ranges::min(tier.recent) / tier.usual - 1;
    if (rise >= std::max(share, pacing::kErrorsOfMedian * error) &&
        least_rise >= std::max(share / 2, pacing::kErrorsOfEach * error)) {
      return Change{1 + rise, std::ranges::max(tier.recent) / tier.usual, ms_ * tier.level(),
                    find_onset(levels_, tier.usual, tier.level())};
    }
  }
  return std::nullopt;
}

bool Pace::is_slowing(double share) const {
  const Tier& tier = tiers_[0];
  if (tier.aged < pacing::kFewestUsual) return false;
  const auto is_slow = [&](double level) { return level >= tier.usual * (1 + share); };
  return std::all_of(tier.recent.end() - 2, tier.recent.end(), is_slow) &&
         !std::ranges::all_of(tier.recent, is_slow);
}

Interval Pace::steady_time() const {
  const Tier& tier = tiers_[0];
  const double level = tier.level();
  auto first = levels_.end() - std::ssize(tier.recent);
  while (first != levels_.begin() && block_.end - first->begin < pacing::kLongSample &&
         std::abs(std::prev(first)->value / level - 1) < 0.05) {
    --first;
  }
  return {first->begin, block_.end};
}

std::optional<Interval> Pace::time_to_sample() const {
  const Tier& tier = tiers_[0];
  const auto misfit = [&tier](double level) { return std::abs(level / tier.usual - 1); };
  if (sampled_level_ == 0) {
    if (blocks_ < pacing::kFewestUsual) return std::nullopt;
  } else {
    if (tier.aged < pacing::kFewestUsual) return std::nullopt;
    const double worst = misfit(std::ranges::max(tier.recent));
    const bool is_nearer =
        misfit(tier.level()) < misfit(sampled_level_) - 0.03 && worst < misfit(sampled_level_);
    const bool has_new_sizes = unsampled_blocks_ >= pacing::kBlocksToLast && worst < 0.05;
    // Healthy work has few stacks sampled, so a longer time is worth having.
    const bool is_longer = sampled_length_ < pacing::kLongSample && worst < 0.05 &&
                           steady_time().length() >= pacing::kLongSample;
    if (!(is_nearer || has_new_sizes || is_longer)) return std::nullopt;
  }
  return steady_time();
}

void Pace::note_sample() {
  sampled_length_ = steady_time().length();
  sampled_level_ = tiers_[0].level();
  unsampled_blocks_ = 0;
  for (auto& [kind, sizes] : classes_)
    sizes.is_sampled = sizes.last_block + pacing::kBlocksToLast > blocks_;
}

}  // namespace contprof
