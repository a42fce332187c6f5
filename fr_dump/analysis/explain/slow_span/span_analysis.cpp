#include "fr_dump/analysis/explain/slow_span/span_analysis.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "fr_dump/analysis/explain/slow_span/measures.h"

namespace contprof::explain {
namespace {

// `main` takes over the work and contention that fell amid those times.
void absorb_amid(const IntervalSet& times, double most_ms, Contribution& main,
                 std::vector<Contribution>& contributions) {
  for (Contribution& other : contributions) {
    const Cause cause = other.blame.cause;
    const bool can_be_one = cause == Cause::kOp || cause == Cause::kPython ||
                            cause == Cause::kGil || cause == Cause::kCpuStarved;
    if (&other == &main || !can_be_one || other.ms > most_ms) continue;
    if (times.ms_within(other.times) >= 0.7 * other.times.ms())
      main.ms += std::exchange(other.ms, 0);
  }
}

// Losing the GIL or the CPU over and over also slows the work in between, a little.
void absorb_into_contention(SpanAnalysis& analysis) {
  Contribution& main = analysis.contributions.front();
  if (main.blame.cause != Cause::kGil && main.blame.cause != Cause::kCpuStarved) return;
  IntervalSet contended = main.times;
  const double sample_period_ms = analysis.sample_period_ms();
  contended.normalize(std::llround(std::max(40.0, 2.5 * sample_period_ms) * 1e6));
  absorb_amid(contended, main.ms / 4, main, analysis.contributions);
}

// Making a small collective takes about as long as waiting for it.
void absorb_into_calls(SpanAnalysis& analysis) {
  constexpr double kMostMsToMakeOne = 1;
  for (Contribution& contribution : analysis.contributions) {
    const std::optional<ManyCalls> calls = many_calls_of(analysis, contribution);
    if (!calls) continue;
    IntervalSet calling = analysis.window->in_calls;
    calling.normalize(std::llround(std::max(5.0, calls->longest_ms) * 1e6));
    const double most_ms = std::max(calls->count * kMostMsToMakeOne, contribution.ms);
    return absorb_amid(calling, most_ms, contribution, analysis.contributions);
  }
}

// Enough for dozens of samples, whose error then counts for only one usual range.
constexpr double kBaselineMs = 3000;
constexpr std::size_t kFewestRead = 5;
constexpr std::size_t kFewestWhole = 3;

// Short ops that were overwritten count on neither side. Returns whether they count.
bool keep_baseline_with_detail(const Recording& process, SlowSpan& subject) {
  std::vector<Range> held = subject.baseline;
  std::erase_if(
      held, [&](const Range& healthy) { return !process.coverage().has_detail_for(healthy.time); });
  if (!process.coverage().has_detail_for(subject.slow.time) ||
      held.size() < std::min<std::size_t>(2, subject.baseline.size())) {
    return false;
  }
  subject.baseline = std::move(held);
  return true;
}

// The nearest, and beyond those some that a budget did not leave out.
void keep_baseline_to_read(const IntervalSet& gaps, SlowSpan& subject) {
  std::vector<Range> whole = subject.baseline;
  std::erase_if(whole,
                [&](const Range& one) { return gaps.share_outside(one.time) < kAsGoodAsWhole; });
  // A budget gives way once the range is late, so its start may well be in a gap.
  if (whole.size() >= kFewestWhole && gaps.share_outside(subject.slow.time) >= 0.5)
    subject.baseline = std::move(whole);
  std::vector<Range> kept;
  double ms = 0;
  double recorded = 0;
  for (const Range& healthy : subject.baseline) {
    const double share = gaps.share_outside(healthy.time);
    const bool are_few = ms < kBaselineMs || kept.size() < kFewestRead;
    if (!are_few && (share == 0 || recorded >= kFewestWhole)) continue;
    kept.push_back(healthy);
    ms += healthy.ms();
    recorded += share;
  }
  subject.baseline = std::move(kept);
}

const Label* kernel_with_most_excess(const SpanAnalysis& analysis) {
  const IntervalSet baseline = analysis.baseline_times();
  const double seen_ms = baseline.without(analysis.window->gpu_gaps).ms();

  const double weight = seen_ms > 0 ? analysis.subject.usual_ms / seen_ms : 0;
  std::map<std::string_view, std::pair<double, const Label*>> excess;
  for (const Named& work : analysis.window->gpu_work) {
    auto& [ms, label] = excess[work.label->name];
    ms +=
        work.time.within(analysis.subject.slow.time).ms() - weight * baseline.ms_within(work.time);
    label = work.label;
  }
  return std::ranges::max_element(excess, {}, [](const auto& one) { return one.second.first; })
      ->second.second;
}

// A wait for the GPU is the GPU's fault as far as it had more to do than usual.
void separate_gpu_work(SpanAnalysis& analysis) {
  const auto wait = std::ranges::find(analysis.contributions, Cause::kGpuSync,
                                      [](const Contribution& one) { return one.blame.cause; });
  const IntervalSet& busy = analysis.window->gpu_busy;
  if (wait == analysis.contributions.end() || busy.empty()) return;
  const Range& slow = analysis.subject.slow;
  const std::vector<Range>& baseline = analysis.subject.baseline;
  const IntervalSet& gaps = analysis.window->gpu_gaps;
  const double seen_baseline = ranges_outside(gaps, baseline);
  double baseline_ms = 0;
  for (const Range& healthy : baseline) baseline_ms += busy.ms_within(healthy.time);
  // Of healthy ranges that were not seen, only the most that it can have been is known.
  const double usual_ms =
      seen_baseline >= 1 ? baseline_ms / seen_baseline : analysis.subject.usual_ms;
  const double more_ms = busy.ms_within(slow.time) - usual_ms * gaps.share_outside(slow.time);
  const double meanwhile_ms = busy.ms_within(wait->times);
  Contribution work = *wait;
  work.ms = std::min({wait->ms, meanwhile_ms, more_ms});
  if (work.ms <= 0) return;
  wait->ms -= work.ms;
  work.blame.label = kernel_with_most_excess(analysis);
  work.blame.cause = cause_of_kernel(*work.blame.label);
  analysis.contributions.push_back(std::move(work));
  std::ranges::stable_sort(analysis.contributions, std::greater(), &Contribution::ms);
}

// The program itself may say what a wait is.
void name_queues(SpanAnalysis& analysis) {
  for (Contribution& contribution : analysis.contributions) {
    const auto holds_it = [&](const Named& span) {
      const std::string_view name = span.label->name;
      return name != analysis.subject.name &&
             (name.find("queue") != name.npos || name.find("Queue") != name.npos) &&
             contribution.times.ms_within(span.time) >= 0.7 * contribution.ms &&
             span.time.ms() <= analysis.subject.slow.ms() &&
             span.time.within(analysis.subject.slow.time).ms() >= span.time.ms();
    };
    const bool waits =
        contribution.blame.cause == Cause::kBlocked || contribution.blame.cause == Cause::kUnknown;
    if (waits &&
        std::ranges::any_of(analysis.window->thread(analysis.subject.slow.tid).spans, holds_it)) {
      contribution.blame.cause = Cause::kQueue;
    }
  }
}

void name_ops_in_gaps(SpanAnalysis& analysis) {
  if (!meets_op_gaps(analysis)) return;
  for (Contribution& contribution : analysis.contributions) {
    if (contribution.blame.cause == Cause::kOp)
      contribution.blame.label = op_despite_gaps(analysis, contribution);
  }
}

void absorb_side_effects(SpanAnalysis& analysis) {
  if (analysis.contributions.empty()) return;
  absorb_into_contention(analysis);
  absorb_into_calls(analysis);
  std::ranges::stable_sort(analysis.contributions, std::greater(), &Contribution::ms);
}

// A sample or two more or less is chance.
void drop_small_contributions(SpanAnalysis& analysis) {
  constexpr double kLeastPart = 0.05;
  constexpr double kLargePart = 0.25;
  const auto ranges = static_cast<double>(std::max<std::size_t>(analysis.subject.group.size(), 1));
  double all_ms = 0;
  for (const Contribution& contribution : analysis.contributions) all_ms += contribution.ms;
  std::erase_if(analysis.contributions, [&](const Contribution& contribution) {
    // An op's time is exact, but which code it is charged to is not.
    const double error_ms = contribution.blame.label == nullptr ? 2 * analysis.sample_period_ms()
                            : contribution.blame.cause == Cause::kOp ? 20
                                                                     : 0;
    return contribution.ms <= std::max(kLeastPart * all_ms,
                                       std::min(error_ms / std::sqrt(ranges), kLargePart * all_ms));
  });
}

}  // namespace

SpanAnalysis analyse_span(Recording& process, SlowSpan subject) {
  const bool with_detail = keep_baseline_with_detail(process, subject);
  keep_baseline_to_read(read_budget_gaps(*process.open()).of_ops, subject);
  IntervalSet times(subject.slow.time);
  double baseline_ms = 0;
  if (subject.slow.is_gpu_bound()) times.add(subject.slow.on_gpu);
  for (const Range& healthy : subject.baseline) {
    times.add(healthy.time);
    if (healthy.is_gpu_bound()) times.add(healthy.on_gpu);
    baseline_ms += healthy.ms();
  }
  SpanAnalysis analysis{read_window(process, times, with_detail), std::move(subject), {}};
  TimeBreakdown slow;
  TimeBreakdown usual;
  attribute(*analysis.window, analysis.subject.slow, 1, slow);
  for (const Range& healthy : analysis.subject.baseline) {
    if (baseline_ms > 0)
      attribute(*analysis.window, healthy, analysis.subject.usual_ms / baseline_ms, usual);
  }
  analysis.contributions = excess_of(slow, usual, meets_op_gaps(analysis));
  name_ops_in_gaps(analysis);
  absorb_side_effects(analysis);
  name_queues(analysis);
  separate_gpu_work(analysis);
  drop_small_contributions(analysis);
  return analysis;
}

std::unique_ptr<WindowData> read_window_of(Recording& process, std::span<const Range> ranges) {
  IntervalSet times;
  bool with_detail = true;
  for (const Range& range : ranges) {
    times.add(range.time);
    if (range.is_gpu_bound()) times.add(range.on_gpu);
    with_detail = with_detail && process.coverage().has_detail_for(range.time);
  }
  return read_window(process, times, with_detail);
}

TimeBreakdown mean_breakdown(const WindowData& window, std::span<const Range> ranges) {
  TimeBreakdown breakdown;
  for (const Range& range : ranges)
    attribute(window, range, 1 / static_cast<double>(ranges.size()), breakdown);
  return breakdown;
}

SpanAnalysis analyse_group(Recording& process, SlowSpan subject) {
  std::vector<Range> all = subject.group;
  all.insert(all.end(), subject.baseline.begin(), subject.baseline.end());
  SpanAnalysis analysis{read_window_of(process, all), std::move(subject), {}};
  const TimeBreakdown now = mean_breakdown(*analysis.window, analysis.subject.group);
  if (analysis.subject.baseline.empty()) {
    analysis.contributions = shares_of(now);
    return analysis;
  }
  analysis.contributions = excess_of(
      now, mean_breakdown(*analysis.window, analysis.subject.baseline), meets_op_gaps(analysis));
  drop_small_contributions(analysis);
  return analysis;
}

SpanAnalysis analyse_thread(std::shared_ptr<const WindowData> window, std::uint32_t tid,
                            const IntervalSet& times, const SlowSpan* waiter) {
  SpanAnalysis analysis{std::move(window), {}, {}};
  analysis.subject.slow = {.time = times.hull(), .tid = tid};
  TimeBreakdown breakdown;
  for (const Period part : times.items)
    attribute(*analysis.window, {.time = part, .tid = tid}, 1, breakdown);
  // Only contention is compared. The thread's usual work may be just what the waiter is behind.
  TimeBreakdown usual;
  for (const Range& healthy :
       waiter != nullptr ? std::span(waiter->baseline) : std::span<const Range>())
    attribute(*analysis.window, {.time = healthy.time, .tid = tid}, 1, usual);
  for (auto& [blame, bucket] : breakdown) {
    if (blame.at != nullptr && blame.at->awaits == Awaits::kWork) bucket.ms = 0;
  }
  analysis.contributions = excess_of(breakdown, {}, /*has_guesses=*/false, contention_in(usual));
  name_ops_in_gaps(analysis);
  separate_gpu_work(analysis);
  drop_small_contributions(analysis);
  return analysis;
}

}  // namespace contprof::explain
