#include "fr_dump/analysis/explain/slow_span/peers.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace contprof::causes {
namespace {

constexpr std::size_t kEnoughPeers = 3;
constexpr std::size_t kMostPeersRead = 256;

double quantile(std::vector<double> values, double share) {
  if (values.empty()) return 0;
  const auto at =
      values.begin() + std::lround(std::floor(share * static_cast<double>(values.size() - 1)));
  std::nth_element(values.begin(), at, values.end());
  return *at;
}

std::vector<double> durations(std::span<const Range> ranges) {
  std::vector<double> ms;
  ms.reserve(ranges.size());
  for (const Range& range : ranges) ms.push_back(range.ms());
  return ms;
}

double size_ratio(const Range& a, const Range& b, std::size_t i) {
  return (std::max(a.sizes[i], b.sizes[i]) + 1) / (std::min(a.sizes[i], b.sizes[i]) + 1);
}

// A "batch" that no two ranges share is a number, and not a size.
bool only_counts_up(const Series& series, std::size_t i) {
  const auto& ranges = series.ranges;
  const auto rises = [i](const Range& a, const Range& b) { return b.sizes[i] == a.sizes[i] + 1; };
  return ranges.size() > kEnoughPeers &&
         std::adjacent_find(ranges.begin(), ranges.end(), std::not_fn(rises)) == ranges.end();
}

void keep_alike(const Series& series, std::vector<Range>& others, Case& found) {
  std::vector<std::size_t> sizes;
  for (std::size_t i = 0; i < series.size_names.size(); ++i) {
    if (!only_counts_up(series, i)) sizes.push_back(i);
  }
  if (sizes.empty() || others.empty()) return;
  const auto distance = [&](const Range& other) {
    double most = 1;
    for (const std::size_t i : sizes) most = std::max(most, size_ratio(found.slow, other, i));
    return most;
  };
  std::vector<double> distances;
  distances.reserve(others.size());
  for (const Range& other : others) distances.push_back(distance(other));
  std::sort(distances.begin(), distances.end());
  // Rather one or two of its size than more that are far from it.
  constexpr double kAlike = 1.15;
  constexpr double kComparable = 1.6;
  const double enough = distances[std::min(kEnoughPeers, distances.size()) - 1];
  const double allowed = enough > kComparable && distances[0] <= kComparable
                             ? kComparable
                             : enough * (enough > kComparable ? kAlike : 1);
  std::erase_if(others,
                [&](const Range& other) { return distance(other) > std::max(kAlike, allowed); });

  for (const std::size_t i : sizes) {
    std::vector<double> values;
    values.reserve(others.size());
    for (const Range& other : others) values.push_back(other.sizes[i]);
    const std::string& name = series.size_names[i];
    const double own = found.slow.sizes[i];
    const double usual = quantile(values, 0.5);
    const bool is_same = quantile(values, 0) == own && quantile(values, 1) == own;
    const bool differs = std::max(own, usual) + 1 > kComparable * (std::min(own, usual) + 1);
    std::string& text = differs ? found.unlikeness : found.likeness;
    text += (text.empty() ? "" : " and ") +
            (differs ? fmt::format("{}={:g} against a usual {:g}", name, own, usual)
                     : fmt::format("{}{}{:g}", name, is_same ? "=" : " near ", own));
  }
}

// If things went wrong and stayed so, the healthy ones are those from before.
void keep_those_before_a_change(std::vector<Range>& others, const Range& slow) {
  constexpr std::size_t kFewestBefore = 8;
  std::ranges::sort(others, {}, [](const Range& range) { return range.time.begin_ns; });
  const auto is_quick = [&slow](const Range& range) { return range.ms() < slow.ms() / 2; };
  const auto quick = static_cast<std::size_t>(std::ranges::count_if(others, is_quick));
  if (quick < kFewestBefore || 3 * quick > 2 * others.size()) return;
  const auto early =
      static_cast<std::size_t>(std::ranges::count_if(std::span(others).first(quick), is_quick));
  if (10 * early >= 8 * quick) std::erase_if(others, std::not_fn(is_quick));
}

}  // namespace

bool Case::stands_out(double least_ms) const {
  if (peer_count == 0) return slow.ms() >= least_ms;
  constexpr double kPlainlySlowMs = 100;
  const double share = extra_ms() >= kPlainlySlowMs ? 0.3 : 0.75;
  const bool is_far_out = extra_ms() >= std::max(kPlainlySlowMs, 4 * usual_ms);
  return is_far_out || extra_ms() >= std::max({least_ms, share * usual_ms, 4 * spread_ms});
}

Case case_of(const Chosen& chosen, double limit_ms) {
  const Series& series = *chosen.series;
  Case found;
  found.category = series.category;
  found.name = series.name;
  const Range& slow = found.slow = chosen.range;
  found.is_first = slow.time.begin_ns <= series.first_ns;

  std::vector<Range> others;
  for (const Range& other : series.ranges) {
    const bool is_same = other.tid == slow.tid && other.time.begin_ns == slow.time.begin_ns;
    if (is_same || (other.flags & kUnfinished) != 0) continue;
    if (limit_ms > 0 && other.ms() > limit_ms) {
      ++found.slow_too;
    } else if (!series.complete_in || series.complete_in->meets(other.time)) {
      others.push_back(other);
    }
  }
  keep_alike(series, others, found);
  if (limit_ms == 0) keep_those_before_a_change(others, slow);
  if (others.empty()) return found;

  std::vector<double> ms = durations(others);
  found.peer_count = others.size();
  found.usual_ms = quantile(ms, 0.5);
  const Period typical{std::llround(quantile(ms, 0.1) * 1e6) - 1,
                       std::llround(quantile(ms, 0.75) * 1e6) + 1};
  for (double& one : ms) one = std::abs(one - found.usual_ms);
  found.spread_ms = 1.4826 * quantile(ms, 0.5);

  std::erase_if(others, [&typical](const Range& other) {
    const std::int64_t ns = other.time.end_ns - other.time.begin_ns;
    return ns < typical.begin_ns || ns > typical.end_ns;
  });
  std::ranges::sort(others, {}, [&slow](const Range& other) {
    return std::max(slow.time.begin_ns - other.time.end_ns, other.time.begin_ns - slow.time.end_ns);
  });
  others.resize(std::min(others.size(), kMostPeersRead));
  found.peers = std::move(others);
  return found;
}

}  // namespace contprof::causes
