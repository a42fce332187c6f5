#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "fr_dump/analysis/explain/slow_span/measures.h"
#include "fr_dump/analysis/explain/slow_span/phrases.h"
#include "fr_dump/model/totals_by_name.h"
#include "fr_dump/model/wording.h"

namespace contprof::explain {
namespace {

using Lines = std::vector<std::string>;

void add_starvation_evidence(const SpanAnalysis& analysis, const Contribution& contribution,
                             Lines& lines) {
  double cpu_ms = 0;
  double queue_ms = 0;
  analysis.window->thread(analysis.subject.slow.tid)
      .usage.each(analysis.subject.slow.time, [&](Period part, const Usage& usage) {
        cpu_ms += usage.cpu_ms * part.ms() / usage.time.ms();
        queue_ms += usage.run_queue_ms * part.ms() / usage.time.ms();
      });
  const double throttled_ms = rise_of(analysis, "cgroup_throttled_ms");
  if (throttled_ms > 0)
    lines.push_back(fmt::format("its cgroup was throttled for {}; raise its CPU limit",
                                format_ms(throttled_ms)));
  if (queue_ms >= contribution.ms / 4 ||
      (!analysis.subject.group.empty() && !contribution.blame.is_stop)) {
    lines.push_back(fmt::format("the thread ran for {}, and was ready to run for {} more",
                                format_ms(cpu_ms), format_ms(queue_ms)));
  } else if (throttled_ms == 0) {
    lines.emplace_back(
        "even the sampler stood still, as when a process is stopped or frozen, or its machine is "
        "paused");
  }
  if (!analysis.subject.group.empty()) return;
  for (const auto& [tid, thread] : analysis.window->threads) {
    double its_ms = 0;
    thread.usage.each(contribution.times.hull(), [&its_ms](Period part, const Usage& usage) {
      its_ms += usage.cpu_ms * part.ms() / usage.time.ms();
    });
    if (tid == analysis.subject.slow.tid || its_ms < contribution.ms / 8 || lines.size() > 3)
      continue;
    const Sample* sample = thread.samples.at((contribution.times.hull().begin_ns / 2) +
                                             (contribution.times.hull().end_ns / 2));
    lines.push_back(fmt::format("meanwhile thread {} ran for {}{}",
                                analysis.window->thread_name(tid), format_ms(its_ms),
                                sample != nullptr && sample->stack != nullptr
                                    ? ", in " + place_text(line_of(sample->stack->line()))
                                    : ""));
  }
}

std::string setting_for_unknown(const WindowData& window) {
  const auto python = window.info.sources.find("python");
  if (python == window.info.sources.end())
    return "this recording has no sampled stacks; contprof's sample_hz=auto would record them";
  if (!window.is_on("python"))
    return "Python stacks were " + python->second +
           "; sample_hz=auto would record them, as would more spans";
  if (!window.sampled.empty())
    return "the thread was not running Python, or recording was paused; spans inside it would "
           "divide this time";
  return "the samples of that time are not held; a longer window or a larger buffer would keep "
         "them";
}

void add_span_evidence(const SpanAnalysis& analysis, const Contribution& contribution,
                       Lines& lines) {
  const Range& slow = analysis.subject.slow;
  if (contribution.blame.tid != 0 || contribution.blame.is_await ||
      contribution.blame.cause == Cause::kEventLoop)
    return;
  const double all_ms = contribution.times.ms_within(slow.time);
  const Named* inner = nullptr;
  for (const Named& span : analysis.window->thread(slow.tid).spans) {
    if (span.time.begin_ns < slow.time.begin_ns || span.time.end_ns > slow.time.end_ns ||
        span.label->name == analysis.subject.name || span.label->name.starts_with("enumerate(") ||
        contribution.times.ms_within(span.time) < 0.7 * all_ms) {
      continue;
    }
    if (inner == nullptr || span.time.ms() < inner->time.ms()) inner = &span;
  }
  if (inner != nullptr)
    lines.push_back(fmt::format("within \"{}\", which took {}", short_text(inner->label->name),
                                format_ms(inner->time.ms())));
}

void add_code_evidence(const SpanAnalysis& analysis, const Contribution& contribution,
                       Lines& lines) {
  const Stack* at = contribution.blame.at;
  const std::string_view call = system_call_of(analysis, contribution);
  if (at != nullptr && !contribution.path.empty() &&
      !is_same_function(at->innermost, contribution.path.back())) {
    lines.push_back("the innermost frame is " + place_text(line_of(at->innermost)));
  }
  if (!call.empty()) lines.push_back(fmt::format("the system call is {}", short_text(call)));
}

void add_what_is_missing(const SpanAnalysis& analysis, Lines& lines) {
  const WindowData& window = *analysis.window;
  const Period time = analysis.subject.slow.time;
  if (const double share = window.op_gaps.share_outside(time); share < kAsGoodAsWhole) {
    lines.push_back("to stay within max_overhead, ops were recorded for " +
                    (share > 0 ? share_text(share) : "none") + " of it");
  }
  if (const double ms = analysis.sample_period_ms(); window.has_samples && ms >= 19) {
    lines.push_back(
        fmt::format("its samples are up to {0:.0f} ms apart, so what they show can be "
                    "off by {1:.0f} ms",
                    ms, 2 * ms));
  }
}

// What bears on the whole range is told once, with its largest contribution.
void add_surroundings(const SpanAnalysis& analysis, const Contribution& contribution,
                      Lines& lines) {
  constexpr double kMuchMemory = 64 << 20;
  if (const double faults = rise_of(analysis, "major_faults"); faults >= 10) {
    lines.push_back(
        fmt::format("meanwhile the process had {:.0f} page faults that needed the disk", faults));
  }
  // The ring's own pages become resident just after the start.
  const RecordingInfo& info = analysis.window->info;
  const bool is_early = info.coverage.before_window == 0 &&
                        Period{info.begin_ns, analysis.subject.slow.time.begin_ns}.seconds() < 5;
  const double own_bytes = is_early ? static_cast<double>(info.buffer) : 0;
  if (const double bytes = rise_of(analysis, "rss_bytes") - own_bytes; bytes >= kMuchMemory) {
    lines.push_back("meanwhile its resident memory grew by at least " +
                    format_bytes(std::llround(bytes)));
  }
  if (const double retries = rise_of(analysis, "alloc_retries"); retries > 0) {
    lines.push_back(
        fmt::format("the CUDA allocator ran out and freed its cache {:.0f} times", retries));
  }
  const IntervalSet& busy = analysis.window->gpu_busy;
  const Period time = analysis.subject.slow.time;
  const auto gap = std::ranges::find_if(analysis.window->gaps,
                                        [time](const Named& one) { return one.time.meets(time); });
  if (gap != analysis.window->gaps.end()) {
    lines.push_back(fmt::format("for part of it: {} ({})", short_text(gap->label->name),
                                short_text(gap->label->detail)));
  } else if (!busy.empty() && analysis.window->has_detail &&
             !analysis.subject.slow.is_gpu_bound()) {
    const auto idle_ms = [&busy](const Range& range) {
      return range.ms() - busy.ms_within(range.time);
    };
    const double more_ms = idle_ms(analysis.subject.slow) - analysis.of_baseline(idle_ms);
    if (more_ms >= contribution.ms / 2)
      lines.push_back(fmt::format("the GPU was starved by the CPU, and idle for {}{}",
                                  format_ms(more_ms),
                                  analysis.subject.baseline.empty() ? "" : " more than usual"));
  }
}

void add_kernel_evidence(const SpanAnalysis& analysis, const Blame& blame, Lines& lines) {
  Timing all;
  Timing named;
  for (const Named& work : analysis.window->gpu_work) {
    if (!analysis.subject.slow.on_gpu.contains(work.time)) continue;
    all.add(work.time.ms());
    if (work.label == blame.label) named.add(work.time.ms());
  }
  if (named.count == 0) return;
  lines.push_back(fmt::format("{} kernels and copies took {}, of which {} of that kernel took {}",
                              all.count, format_ms(all.total_ms), counted(named.count, "run"),
                              format_ms(named.total_ms)));
}

void add_by_cause(const SpanAnalysis& analysis, const Contribution& contribution, Lines& lines) {
  const Blame& blame = contribution.blame;
  switch (blame.cause) {
    case Cause::kOp:
      return add_op_evidence(analysis, contribution, lines);
    case Cause::kCpuStarved:
      return add_starvation_evidence(analysis, contribution, lines);
    case Cause::kUnknown:
      return lines.push_back(setting_for_unknown(*analysis.window));
    case Cause::kGc:
      if (blame.tid == 0)
        lines.push_back(tally_text(analysis, &Thread::collections, "", "collection"));
      return;
    case Cause::kCompile:
      if (blame.label != nullptr && !blame.label->detail.empty())
        lines.push_back("because " + short_text(blame.label->detail, 256));
      return;
    case Cause::kGpu:
      if (analysis.subject.slow.is_gpu_bound()) return add_kernel_evidence(analysis, blame, lines);
      [[fallthrough]];
    case Cause::kGpuSync:
      return lines.push_back(tally_text(analysis, &Thread::cuda_waits, "", "blocking CUDA call"));
    case Cause::kQueue:
      for (const auto& [name, readings] : analysis.window->counters) {
        if (name.find("queue") == std::string::npos) continue;
        lines.push_back(fmt::format("{} reached {:g}", short_text(name),
                                    highest(readings, analysis.subject.slow.time)));
      }
      [[fallthrough]];
    default:
      add_code_evidence(analysis, contribution, lines);
  }
}

}  // namespace

std::vector<std::string> evidence_for(const SpanAnalysis& analysis,
                                      const Contribution& contribution) {
  Lines lines;
  add_by_cause(analysis, contribution, lines);
  if (contribution.blame.via != nullptr)
    lines.push_back("it waited in " + place_text(line_of(contribution.blame.via->line())));
  add_span_evidence(analysis, contribution, lines);
  if (contribution.contended_ms >= contribution.ms / 10) {
    lines.push_back(format_ms(contribution.contended_ms) +
                    " of this work's time went in sharing a CPU or the GIL");
  }
  if (&contribution == analysis.contributions.data() && analysis.subject.group.empty())
    add_surroundings(analysis, contribution, lines);
  if (lines.empty() && analysis.subject.group.empty()) {
    lines.push_back(fmt::format("the thread was there for {} of its {}",
                                format_ms(contribution.times.ms()),
                                format_ms(analysis.subject.slow.ms())));
  }
  if (&contribution == analysis.contributions.data()) add_what_is_missing(analysis, lines);
  return lines;
}

}  // namespace contprof::explain
