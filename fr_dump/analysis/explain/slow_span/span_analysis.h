// A SpanAnalysis is one range, its baseline, and the contributions to the time by which it exceeds
// that.
#pragma once

#include <memory>
#include <vector>

#include "fr_dump/analysis/explain/slow_span/baseline.h"
#include "fr_dump/analysis/explain/slow_span/time_breakdown.h"

namespace contprof::explain {

struct SpanAnalysis {
  std::shared_ptr<const WindowData> window;
  SlowSpan subject;  // with the healthy ranges that were looked into
  std::vector<Contribution> contributions;

  double sample_period_ms() const {
    return window->sample_period_ms(subject.slow.tid, subject.slow.time);
  }
  IntervalSet baseline_times() const {
    IntervalSet times;
    for (const Range& healthy : subject.baseline) times.add(healthy.time);
    times.normalize();
    return times;
  }
  // The mean of something that can be measured of a range.
  template <typename Measure>
  double of_baseline(Measure measure) const {
    double sum = 0;
    for (const Range& healthy : subject.baseline) sum += measure(healthy);
    return subject.baseline.empty() ? 0 : sum / static_cast<double>(subject.baseline.size());
  }
};

SpanAnalysis analyse_span(Recording& process, SlowSpan subject);
// The same for the mean of SlowSpan::group. With no baseline, it divides all of their time by line.
SpanAnalysis analyse_group(Recording& process, SlowSpan subject);
// The mean of these ranges.
TimeBreakdown mean_breakdown(const WindowData& window, std::span<const Range> ranges);
std::unique_ptr<WindowData> read_window_of(Recording& process, std::span<const Range> ranges);
// What a thread did in these times, without its idle time. With `waiter`, whose baseline the window
// must have, waits for a CPU that were as usual then count as part of its work.
SpanAnalysis analyse_thread(std::shared_ptr<const WindowData> window, std::uint32_t tid,
                            const IntervalSet& times, const SlowSpan* waiter = nullptr);

}  // namespace contprof::explain
