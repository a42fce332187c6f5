#include "fr_dump/analysis/explain/slow_span/measures.h"

#include <fmt/core.h>

#include <cmath>

#include "fr_dump/model/wording.h"

namespace contprof::explain {
namespace {

// Counters are read at least this often.
constexpr std::int64_t kCounterLagNs = 250 * kMsNs;

double value_at(const std::vector<Reading>& readings, std::int64_t ns) {
  const auto later = std::ranges::upper_bound(readings, ns, {}, &Reading::time_ns);
  return later != readings.begin() ? std::prev(later)->value : readings.empty() ? 0 : later->value;
}

double ranges_with(const WindowData& window, IntervalMap<Named> Thread::*track,
                   std::span<const Range> ranges) {
  if (track == &Thread::ops) return ranges_outside(window.op_gaps, ranges);
  if (track == &Thread::cuda_waits) return ranges_outside(window.gpu_gaps, ranges);
  return static_cast<double>(ranges.size());
}

}  // namespace

double ranges_outside(const IntervalSet& gaps, std::span<const Range> ranges) {
  double sum = 0;
  for (const Range& range : ranges) {
    const double share = gaps.share_outside(range.time);
    sum += share >= kAsGoodAsWhole ? 1 : share;
  }
  return sum;
}

bool meets_op_gaps(const SpanAnalysis& analysis) {
  const IntervalSet& gaps = analysis.window->op_gaps;
  const std::vector<Range>& baseline = analysis.subject.baseline;
  return gaps.share_outside(analysis.subject.slow.time) < kAsGoodAsWhole ||
         ranges_outside(gaps, baseline) < static_cast<double>(baseline.size());
}

std::optional<ManyCalls> many_calls_of(const SpanAnalysis& analysis,
                                       const Contribution& contribution) {
  constexpr double kFewest = 20;
  if (contribution.blame.cause != Cause::kCollective || analysis.subject.baseline.empty())
    return std::nullopt;
  const IntervalSet baseline = analysis.baseline_times();
  ManyCalls calls;
  for (const Call& call : analysis.window->calls) {
    const Period start{call.time.begin_ns, call.time.begin_ns};
    if (analysis.subject.slow.time.meets(start)) {
      ++calls.count;
      calls.longest_ms = std::max(calls.longest_ms, call.time.ms());
    } else if (baseline.meets(start)) {
      calls.usual += 1 / static_cast<double>(analysis.subject.baseline.size());
    }
  }
  const bool are_many = calls.count >= std::max(kFewest, 3 * calls.usual);
  return are_many && calls.longest_ms < contribution.ms / 4 ? std::optional(calls) : std::nullopt;
}

CallTotals tally(const WindowData& window, IntervalMap<Named> Thread::*track,
                 std::span<const Range> ranges, std::string_view name) {
  CallTotals sum;
  const double weight = 1 / std::max(ranges_with(window, track, ranges), 1.0);
  for (const Range& range : ranges) {
    (window.thread(range.tid).*track).each(range.time, [&](Period part, const Named& one) {
      if (!name.empty() && one.label->name != name) return;
      sum.count += weight;
      sum.ms += weight * part.ms();
      sum.ms_by_detail[one.label->detail] += part.ms();
    });
  }
  return sum;
}

std::string average_text(double count) {
  return count >= 100 ? fmt::format("{:.0f}", count) : fmt::format("{:.3g}", count);
}

std::string tally_text(const SpanAnalysis& analysis, IntervalMap<Named> Thread::*track,
                       std::string_view name, std::string_view noun) {
  const CallTotals slow = tally(*analysis.window, track, slow_ranges(analysis), name);
  std::string text =
      fmt::format("{} took {}", counted(std::lround(slow.count), noun), format_ms(slow.ms));
  if (ranges_with(*analysis.window, track, {&analysis.subject.slow, 1}) < 1) {
    text += " in the part that was recorded";
  }
  const double baseline = ranges_with(*analysis.window, track, analysis.subject.baseline);
  if (baseline < 1) return text;
  const CallTotals usual = tally(*analysis.window, track, analysis.subject.baseline, name);
  if (usual.count == 0) {
    const bool are_whole = baseline == static_cast<double>(analysis.subject.baseline.size());
    return text + (are_whole ? "; its peers have none" : "; none was recorded in its peers");
  }
  return fmt::format("{}; its peers average {}, in {}", text, average_text(usual.count),
                     format_ms(usual.ms));
}

double rise_of(const SpanAnalysis& analysis, std::string_view ending) {
  const Period time = analysis.subject.slow.time;
  double rise = 0;
  for (const auto& [name, readings] : analysis.window->counters) {
    if (!name.ends_with(ending)) continue;
    rise += highest(readings, {time.begin_ns, time.end_ns + kCounterLagNs}) -
            value_at(readings, time.begin_ns);
  }
  return rise;
}

double highest(const std::vector<Reading>& readings, Period time) {
  double most = value_at(readings, time.begin_ns);
  for (const Reading& reading : readings) {
    if (time.meets({reading.time_ns, reading.time_ns})) most = std::max(most, reading.value);
  }
  return most;
}

std::string_view system_call_of(const SpanAnalysis& analysis, const Contribution& contribution) {
  if (contribution.blame.cause != Cause::kBlocked || contribution.blame.is_await) return {};
  std::map<std::string_view, double> ms;
  for (const Period wait : contribution.times.items) {
    analysis.window->thread(analysis.subject.slow.tid)
        .samples.each(wait, [&ms](Period part, const Sample& sample) {
          if (!sample.call.empty()) ms[sample.call] += part.ms();
        });
  }
  return longest_of(ms);
}

}  // namespace contprof::explain
