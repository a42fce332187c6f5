#include "fr_dump/analysis/stats/trend.h"

#include <algorithm>
#include <cmath>

#include "recorder/args.h"

namespace contprof::stats {
namespace {

constexpr std::size_t kTrendSample = 8192;
constexpr auto kIsEarlier = [](const Trend::Point& a, const Trend::Point& b) {
  return a.time_ns < b.time_ns;
};

double quantile_of(const std::vector<double>& sorted, double share) {
  const double place = share * static_cast<double>(sorted.size() - 1);
  const auto below = static_cast<std::size_t>(place);
  return std::lerp(sorted[below], sorted[std::min(below + 1, sorted.size() - 1)],
                   place - static_cast<double>(below));
}

bool tells_of_memory(std::string_view name) {
  return name == "rss_bytes" || name == "CPU allocated_bytes" ||
         (name.starts_with("GPU ") && (name.ends_with("_bytes") || name.ends_with("_retries") ||
                                       name.ends_with("memory used (MiB)")));
}

}  // namespace

TrendBuilder::TrendBuilder(std::string_view name, std::size_t most_points)
    : most_points_(most_points) {
  trend_.name = name;
}

void TrendBuilder::add(std::int64_t time_ns, double value, std::string_view args) {
  if (!std::isfinite(value)) return;
  trend_.min = trend_.count == 0 ? value : std::min(trend_.min, value);
  trend_.max = trend_.count == 0 ? value : std::max(trend_.max, value);
  trend_.sum += value;
  ++trend_.count;
  if (time_ns < first_ns_) trend_.first = value;
  if (time_ns >= last_ns_) trend_.last = value;
  first_ns_ = std::min(first_ns_, time_ns);
  last_ns_ = std::max(last_ns_, time_ns);

  if (sample_.size() < kTrendSample) {
    sample_.push_back(value);
  } else {
    random_ = random_ * 6364136223846793005U + 1442695040888963407U;
    const std::uint64_t place = (random_ >> 16) % trend_.count;
    if (place < kTrendSample) sample_[place] = value;
  }

  constexpr std::size_t kMostArgBytes = 256;
  trend_.points.push_back({time_ns, value, std::string(args.substr(0, kMostArgBytes))});
  if (trend_.points.size() > 4 * most_points_) thin();
}

void TrendBuilder::thin() {
  const std::size_t stretches = most_points_ / 2;
  const double width = static_cast<double>(last_ns_ - first_ns_) / static_cast<double>(stretches);
  std::vector<Trend::Point*> extremes(2 * stretches);
  for (Trend::Point& point : trend_.points) {
    const double place = static_cast<double>(point.time_ns - first_ns_) / std::max(width, 1.0);
    const std::size_t stretch = std::min(static_cast<std::size_t>(place), stretches - 1);
    Trend::Point*& lowest = extremes[2 * stretch];
    Trend::Point*& highest = extremes[2 * stretch + 1];
    if (lowest == nullptr || point.value < lowest->value) lowest = &point;
    if (highest == nullptr || point.value >= highest->value) highest = &point;
  }
  extremes.erase(std::unique(extremes.begin(), extremes.end()), extremes.end());
  std::vector<Trend::Point> kept;
  for (Trend::Point* point : extremes) {
    if (point != nullptr) kept.push_back(std::move(*point));
  }
  trend_.points = std::move(kept);
}

Trend TrendBuilder::finish() {
  if (trend_.count > most_points_) thin();
  std::stable_sort(trend_.points.begin(), trend_.points.end(), kIsEarlier);
  std::sort(sample_.begin(), sample_.end());
  if (!sample_.empty()) {
    trend_.median = quantile_of(sample_, 0.5);
    trend_.p99 = quantile_of(sample_, 0.99);
  }
  return std::move(trend_);
}

void CounterTable::add(const Event& counter) {
  constexpr std::size_t kMostCounters = 96;
  constexpr std::size_t kCounterPoints = 300;
  const std::optional<double> value = number_arg(counter.args, "value");
  if (!value || !std::isfinite(*value)) return;
  auto found = trends_.find(counter.name);
  if (found == trends_.end()) {
    if (trends_.size() >= kMostCounters + (tells_of_memory(counter.name) ? 48 : 0)) {
      has_more_ = true;
      return;
    }
    found = trends_.try_emplace(std::string(counter.name), counter.name, kCounterPoints).first;
  }
  found->second.add(counter.end_ns, *value);
}

TopRows<Trend> CounterTable::finish() {
  TopRows<Trend> counters{{}, trends_.size() + (has_more_ ? 1 : 0)};
  for (auto& [name, builder] : trends_) counters.rows.push_back(builder.finish());
  std::stable_partition(counters.rows.begin(), counters.rows.end(),
                        [](const Trend& trend) { return tells_of_memory(trend.name); });
  return counters;
}

}  // namespace contprof::stats
