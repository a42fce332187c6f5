#include "fr_dump/analysis/explain/slow_span/baseline.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "dump/rank_status/digest.h"

namespace contprof::explain {
namespace {

constexpr std::size_t kEnoughAlike = 3;
constexpr std::size_t kMostRead = 256;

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
  return ranges.size() > kEnoughAlike &&
         std::adjacent_find(ranges.begin(), ranges.end(), std::not_fn(rises)) == ranges.end();
}

void keep_alike(const Series& series, std::vector<Range>& others, SlowSpan& found) {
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
  const double enough = distances[std::min(kEnoughAlike, distances.size()) - 1];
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

constexpr std::size_t kMostTried = 24;
// Less than this comes and goes on any busy machine. Ranks also pass on one another's jitter.
constexpr double kLeastExtraMs = 40;
constexpr double kLeastExtraOfRankMs = 120;

struct Candidate {
  Chosen chosen;
  double extra_ms = 0;  // roughly

  auto urgency() const {
    return std::pair((chosen.range.flags & kUnfinished) != 0 && extra_ms >= kLeastExtraMs,
                     extra_ms);
  }
};

// The step that a loop leaves open is not a slow one, unless someone came to look at a hang.
bool can_be_slow(const Series& series, const Range& range, const RecordingInfo& info) {
  if (series.category == Category::kOp) return false;
  if (series.is_training_phase) {
    if ((range.flags & kUnfinished) == 0) return series.ranges.size() > kEnoughAlike;
    return info.trigger.kind == TriggerKind::kExternal || info.trigger.kind == TriggerKind::kSignal;
  }
  if ((range.flags & kUnfinished) == 0 || series.category != Category::kStep) return true;
  return info.trigger.kind == TriggerKind::kExternal || info.trigger.kind == TriggerKind::kSignal;
}

std::size_t size_class(const Range& range) {
  std::size_t key = 0;
  for (const float size : range.sizes) key = key * 128 + std::lround(2 * std::log2(size + 1));
  return key;
}

void add_candidates(const Series& series, const RecordingInfo& info,
                    const std::optional<Period>& during, std::vector<Candidate>& candidates) {
  constexpr std::size_t kMostOfOne = 6;
  std::map<std::size_t, std::vector<double>> by_class;
  std::vector<double> all;
  for (const Range& range : series.ranges) {
    by_class[size_class(range)].push_back(range.ms());
    all.push_back(range.ms());
  }
  for (auto& [key, ms] : by_class) std::sort(ms.begin(), ms.end());
  std::sort(all.begin(), all.end());
  std::vector<Candidate> own;
  for (const Range& range : series.ranges) {
    if (!can_be_slow(series, range, info)) continue;
    if (during && range.time.within(*during).ms() < std::max(during->ms(), range.ms() / 2) / 3)
      continue;
    const std::vector<double>& alike = by_class[size_class(range)];
    const std::vector<double>& ms = alike.size() > 1 ? alike : all;
    own.push_back({{&series, range}, range.ms() - (ms.size() > 1 ? ms[(ms.size() - 1) / 4] : 0)});
  }
  std::ranges::stable_sort(own, std::greater(), &Candidate::urgency);
  // The longest that has ended stays, however many are open.
  const auto ended =
      std::ranges::find(own, false, [](const Candidate& one) { return one.urgency().first; });
  if (ended != own.end() && ended - own.begin() >= std::ptrdiff_t{kMostOfOne})
    own[kMostOfOne - 1] = *ended;
  own.resize(std::min(own.size(), kMostOfOne));
  candidates.insert(candidates.end(), own.begin(), own.end());
}

// A range with no baseline may only be the program's start-up, or the loop around its requests.
bool only_frames_the_rest(const SpanIndex& index, const Chosen& lone) {
  constexpr std::size_t kRepeated = 5;
  for (const auto& [key, series] : index.series) {
    if (series.ranges.size() < kRepeated || series.category == Category::kAnnotation) continue;
    if (lone.range.time.end_ns <= series.first_ns) return true;
    double inside_ms = 0;
    for (const Range& range : series.ranges) inside_ms += range.time.within(lone.range.time).ms();
    if (inside_ms >= lone.range.ms() / 2) return true;
  }
  return false;
}

// A request is preferred to the part of it that was slow, and a span to torch's own ranges.
double merit(const SlowSpan& one) {
  const double ms = one.extra_ms() + std::min(one.usual_ms, one.extra_ms()) / 4;
  return one.category == Category::kAnnotation ? 0.8 * ms : ms;
}

auto rank_of(const SlowSpan& one, bool is_slow) {
  return std::tuple(is_slow, is_slow && one.is_late_now(), merit(one));
}

}  // namespace

double quantile(std::vector<double> values, double share) {
  if (values.empty()) return 0;
  const auto at =
      values.begin() + std::lround(std::floor(share * static_cast<double>(values.size() - 1)));
  std::nth_element(values.begin(), at, values.end());
  return *at;
}

double size_distance(const Series& series, const Range& a, const Range& b) {
  double most = 1;
  for (std::size_t i = 0; i < series.size_names.size(); ++i) {
    if (!only_counts_up(series, i)) most = std::max(most, size_ratio(a, b, i));
  }
  return most;
}

bool SlowSpan::stands_out(double least_ms) const {
  if (baseline_count == 0) return slow.ms() >= least_ms;
  constexpr double kPlainlySlowMs = 100;
  const double share = extra_ms() >= kPlainlySlowMs ? 0.3 : 0.75;
  const bool is_far_out = extra_ms() >= std::max(kPlainlySlowMs, 4 * usual_ms);
  return is_far_out || extra_ms() >= std::max({least_ms, share * usual_ms, 4 * spread_ms});
}

SlowSpan with_baseline(const Chosen& chosen, double limit_ms) {
  const Series& series = *chosen.series;
  SlowSpan found;
  found.category = series.category;
  found.name = series.name;
  found.args = chosen.args;
  const Range& slow = found.slow = chosen.range;
  found.is_first = slow.time.begin_ns <= series.first_ns;

  std::vector<Range> others;
  for (const Range& other : series.ranges) {
    const bool is_same = other.tid == slow.tid && other.time.begin_ns == slow.time.begin_ns;
    if (is_same || (other.flags & kUnfinished) != 0) continue;
    if (slow.is_gpu_bound() && other.gpu_ms == 0) continue;  // its kernels are not held
    if (limit_ms > 0 && other.time.ms() > limit_ms) {
      ++found.slow_too;
    } else if (!other.broke_rule &&
               (!series.complete_in || series.complete_in->meets(other.time))) {
      others.push_back(other);
    }
  }
  keep_alike(series, others, found);
  if (limit_ms == 0) keep_those_before_a_change(others, slow);
  if (others.empty()) return found;

  std::vector<double> ms = durations(others);
  found.baseline_count = others.size();
  found.usual_ms = quantile(ms, 0.5);
  const Period typical{std::llround(quantile(ms, 0.1) * 1e6) - 1,
                       std::llround(quantile(ms, 0.75) * 1e6) + 1};
  for (double& one : ms) one = std::abs(one - found.usual_ms);
  found.spread_ms = 1.4826 * quantile(ms, 0.5);

  std::erase_if(others, [&typical](const Range& other) {
    const std::int64_t ns = std::llround(other.ms() * 1e6);
    return ns < typical.begin_ns || ns > typical.end_ns;
  });
  std::ranges::sort(others, {}, [&slow](const Range& other) {
    return std::max(slow.time.begin_ns - other.time.end_ns, other.time.begin_ns - slow.time.end_ns);
  });
  others.resize(std::min(others.size(), kMostRead));
  found.baseline = std::move(others);
  return found;
}

Slowest find_slowest(const SpanIndex& index, const RecordingInfo& info,
                     const std::optional<Period>& during) {
  std::vector<Candidate> candidates;
  for (const auto& [key, series] : index.series) add_candidates(series, info, during, candidates);
  std::ranges::stable_sort(candidates, std::greater(), &Candidate::urgency);

  std::int64_t warm_ns = 0;  // when the first of each frequent range had ended
  for (const auto& [key, series] : index.series) {
    if (series.ranges.size() < 3 || series.category == Category::kAnnotation) continue;
    const Period first = std::ranges::min(series.ranges, {}, [](const Range& range) {
                           return range.time.begin_ns;
                         }).time;
    warm_ns = warm_ns == 0 ? first.end_ns : std::min(warm_ns, first.end_ns);
  }
  const bool holds_start = info.coverage.before_window == 0 && !during;
  const double least_ms = is_distributed(info) && !during ? kLeastExtraOfRankMs : kLeastExtraMs;

  Slowest slowest;
  std::size_t tried = 0;
  for (const Candidate& candidate : candidates) {
    if (++tried > 8 * kMostTried || (tried > kMostTried && slowest.worst)) break;
    const Chosen& chosen = candidate.chosen;
    if (chosen.series->ranges.size() == 1 && only_frames_the_rest(index, chosen)) continue;
    SlowSpan one = with_baseline(chosen);
    const bool is_slow = one.stands_out(least_ms);
    const bool is_early = one.slow.time.begin_ns < warm_ns && (one.slow.flags & kUnfinished) == 0;
    if (is_slow && holds_start &&
        (one.baseline_count != 0 ? one.is_first || is_early : one.slow.time.end_ns <= warm_ns)) {
      if (!slowest.warm_up || merit(one) > merit(*slowest.warm_up))
        slowest.warm_up = std::move(one);
    } else if (!slowest.worst || rank_of(one, is_slow) > rank_of(*slowest.worst, slowest.is_slow)) {
      slowest.worst = std::move(one);
      slowest.is_slow = is_slow;
    }
  }
  return slowest;
}

}  // namespace contprof::explain
