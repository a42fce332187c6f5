#include "fr_dump/analysis/explain/slow_span/slowest.h"

#include <algorithm>
#include <cmath>

#include "dump/rank_status/digest.h"

namespace contprof::causes {
namespace {

constexpr std::size_t kMostTried = 24;
// Less than this comes and goes on any busy machine. Ranks also pass on one another's jitter.
constexpr double kLeastExtraMs = 40;
constexpr double kLeastExtraOfRankMs = 120;

struct Candidate {
  Chosen chosen;
  double extra_ms = 0;  // roughly
};

// The step that a loop leaves open is not a slow one, unless someone came to look at a hang.
bool can_be_slow(const Series& series, const Range& range, const RecordingInfo& info) {
  if (series.category == Category::kOp) return false;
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
    if (during && ms_of(common(range.time, *during)) < std::max(ms_of(*during), range.ms() / 2) / 3)
      continue;
    const std::vector<double>& alike = by_class[size_class(range)];
    const std::vector<double>& ms = alike.size() > 1 ? alike : all;
    own.push_back({{&series, range}, range.ms() - (ms.size() > 1 ? ms[(ms.size() - 1) / 4] : 0)});
  }
  std::ranges::stable_sort(own, std::greater(), &Candidate::extra_ms);
  own.resize(std::min(own.size(), kMostOfOne));
  candidates.insert(candidates.end(), own.begin(), own.end());
}

// A range with no peers may only be the program's start-up, or the loop around its requests.
bool only_frames_the_rest(const Survey& survey, const Chosen& lone) {
  constexpr std::size_t kRepeated = 5;
  for (const auto& [key, series] : survey.series) {
    if (series.ranges.size() < kRepeated || series.category == Category::kAnnotation) continue;
    if (lone.range.time.end_ns <= series.first_ns) return true;
    double inside_ms = 0;
    for (const Range& range : series.ranges)
      inside_ms += ms_of(common(range.time, lone.range.time));
    if (inside_ms >= lone.range.ms() / 2) return true;
  }
  return false;
}

// A request is preferred to the part of it that was slow, and a span to torch's own ranges.
double merit(const Case& one) {
  const double ms = one.extra_ms() + std::min(one.usual_ms, one.extra_ms()) / 4;
  return one.category == Category::kAnnotation ? 0.8 * ms : ms;
}

}  // namespace

Slowest find_slowest(const Survey& survey, const RecordingInfo& info,
                     const std::optional<Period>& during) {
  std::vector<Candidate> candidates;
  for (const auto& [key, series] : survey.series) add_candidates(series, info, during, candidates);
  std::ranges::stable_sort(candidates, std::greater(), &Candidate::extra_ms);

  std::int64_t warm_ns = 0;  // when the first of each frequent range had ended
  for (const auto& [key, series] : survey.series) {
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
    if (chosen.series->ranges.size() == 1 && only_frames_the_rest(survey, chosen)) continue;
    Case one = case_of(chosen);
    const bool is_slow = one.stands_out(least_ms);
    const bool is_early = one.slow.time.begin_ns < warm_ns && (one.slow.flags & kUnfinished) == 0;
    if (is_slow && holds_start &&
        (one.peer_count != 0 ? one.is_first || is_early : one.slow.time.end_ns <= warm_ns)) {
      if (!slowest.warm_up || merit(one) > merit(*slowest.warm_up))
        slowest.warm_up = std::move(one);
    } else if (!slowest.worst ||
               std::pair(is_slow, merit(one)) > std::pair(slowest.is_slow, merit(*slowest.worst))) {
      slowest.worst = std::move(one);
      slowest.is_slow = is_slow;
    }
  }
  return slowest;
}

}  // namespace contprof::causes
