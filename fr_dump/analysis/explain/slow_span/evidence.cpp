#include "fr_dump/analysis/explain/slow_span/evidence.h"

#include <algorithm>
#include <cmath>

#include "fr_dump/analysis/explain/slow_span/measures.h"
#include "fr_dump/analysis/explain/slow_span/op_evidence.h"
#include "fr_dump/analysis/explain/slow_span/phrases.h"
#include "fr_dump/analysis/stats/budget_gaps.h"
#include "fr_dump/model/wording.h"

namespace contprof::causes {
namespace {

using Lines = std::vector<std::string>;

void add_starvation_evidence(const Examination& found, const Share& share, Lines& lines) {
  double cpu_ms = 0;
  double queue_ms = 0;
  found.scene->thread(found.subject.slow.tid)
      .usage.each(found.subject.slow.time, [&](Period part, const Usage& usage) {
        cpu_ms += usage.cpu_ms * ms_of(part) / ms_of(usage.time);
        queue_ms += usage.run_queue_ms * ms_of(part) / ms_of(usage.time);
      });
  const double throttled_ms = rise_of(found, "cgroup_throttled_ms");
  if (throttled_ms > 0)
    lines.push_back(fmt::format("its cgroup was throttled for {}; raise its CPU limit",
                                format_ms(throttled_ms)));
  if (queue_ms >= share.ms / 4) {
    lines.push_back(fmt::format("the thread ran for {}, and was ready to run for {} more",
                                format_ms(cpu_ms), format_ms(queue_ms)));
  } else if (throttled_ms == 0) {
    lines.emplace_back(
        "even the sampler stood still, as when a process is stopped or frozen, or its machine is "
        "paused");
  }
  for (const auto& [tid, thread] : found.scene->threads) {
    double its_ms = 0;
    thread.usage.each(share.times.whole(), [&its_ms](Period part, const Usage& usage) {
      its_ms += usage.cpu_ms * ms_of(part) / ms_of(usage.time);
    });
    if (tid == found.subject.slow.tid || its_ms < share.ms / 8 || lines.size() > 3) continue;
    const Sample* sample =
        thread.samples.at((share.times.whole().begin_ns / 2) + (share.times.whole().end_ns / 2));
    lines.push_back(fmt::format("meanwhile thread {} ran for {}{}", found.scene->thread_name(tid),
                                format_ms(its_ms),
                                sample != nullptr && sample->stack != nullptr
                                    ? ", in " + place_text(line_of(sample->stack->line()))
                                    : ""));
  }
}

std::string setting_for_unknown(const Scene& scene) {
  const auto python = scene.info.sources.find("python");
  if (python == scene.info.sources.end())
    return "this recording has no sampled stacks; contprof's sample_hz=100 would record them";
  if (!scene.is_on("python"))
    return "Python stacks were " + python->second +
           "; sample_hz=100 would record them, as would more spans";
  if (!scene.sampled.items.empty())
    return "the thread was not running Python, or recording was paused; spans inside it would "
           "divide this time";
  return "the samples of that time are not held; a longer window or a larger buffer would keep "
         "them";
}

void add_span_evidence(const Examination& found, const Share& share, Lines& lines) {
  const Range& slow = found.subject.slow;
  if (share.blame.tid != 0 || share.blame.is_await || share.blame.cause == Cause::kEventLoop)
    return;
  const double all_ms = share.times.ms_within(slow.time);
  const Named* inner = nullptr;
  for (const Named& span : found.scene->thread(slow.tid).spans) {
    if (span.time.begin_ns < slow.time.begin_ns || span.time.end_ns > slow.time.end_ns ||
        span.label->name == found.subject.name || span.label->name.starts_with("enumerate(") ||
        share.times.ms_within(span.time) < 0.7 * all_ms) {
      continue;
    }
    if (inner == nullptr || ms_of(span.time) < ms_of(inner->time)) inner = &span;
  }
  if (inner != nullptr)
    lines.push_back(fmt::format("within \"{}\", which took {}", short_text(inner->label->name),
                                format_ms(ms_of(inner->time))));
}

void add_code_evidence(const Examination& found, const Share& share, Lines& lines) {
  const Stack* at = share.blame.at;
  const std::string_view call = system_call_of(found, share);
  if (at != nullptr && !share.path.empty() && !is_same_function(at->innermost, share.path.back())) {
    lines.push_back("the innermost frame is " + place_text(line_of(at->innermost)));
  }
  const Cause cause = share.blame.cause;
  if (at != nullptr && at->in_event_loop && !share.blame.is_await &&
      at->awaits != Awaits::kEvents && (cause == Cause::kBlocked || cause == Cause::kPython)) {
    lines.emplace_back("meanwhile its event loop could run nothing else");
  }
  if (!call.empty()) lines.push_back(fmt::format("the system call is {}", short_text(call)));
}

void add_what_is_missing(const Examination& found, Lines& lines) {
  const Scene& scene = *found.scene;
  const Period time = found.subject.slow.time;
  if (const double share = scene.op_gaps.share_outside(time); share < kAsGoodAsWhole) {
    lines.push_back("to stay within max_overhead, ops were recorded for " +
                    (share > 0 ? views::share_text(share) : "none") + " of it");
  }
  if (const double ms = found.look_ms(); scene.has_samples && ms >= 19) {
    lines.push_back(
        fmt::format("its samples are up to {0:.0f} ms apart, so what they show can be "
                    "off by {1:.0f} ms",
                    ms, 2 * ms));
  }
}

// What bears on the whole range is told once, with its largest share.
void add_surroundings(const Examination& found, const Share& share, Lines& lines) {
  constexpr double kMuchMemory = 64 << 20;
  if (const double faults = rise_of(found, "major_faults"); faults >= 10) {
    lines.push_back(
        fmt::format("meanwhile the process had {:.0f} page faults that needed the disk", faults));
  }
  // The ring's own pages become resident just after the start.
  const RecordingInfo& info = found.scene->info;
  const bool is_early = info.coverage.before_window == 0 &&
                        Period{info.begin_ns, found.subject.slow.time.begin_ns}.seconds() < 5;
  const double own_bytes = is_early ? static_cast<double>(info.buffer) : 0;
  if (const double bytes = rise_of(found, "rss_bytes") - own_bytes; bytes >= kMuchMemory) {
    lines.push_back("meanwhile its resident memory grew by at least " +
                    format_bytes(std::llround(bytes)));
  }
  if (const double retries = rise_of(found, "alloc_retries"); retries > 0) {
    lines.push_back(
        fmt::format("the CUDA allocator ran out and freed its cache {:.0f} times", retries));
  }
  const Times& busy = found.scene->gpu_busy;
  const Period time = found.subject.slow.time;
  const auto gap = std::ranges::find_if(found.scene->gaps,
                                        [time](const Named& one) { return one.time.meets(time); });
  if (gap != found.scene->gaps.end()) {
    lines.push_back(fmt::format("for part of it: {} ({})", short_text(gap->label->name),
                                short_text(gap->label->detail)));
  } else if (!busy.items.empty() && found.scene->has_detail) {
    const auto idle_ms = [&busy](const Range& range) {
      return range.ms() - busy.ms_within(range.time);
    };
    const double more_ms = idle_ms(found.subject.slow) - found.of_peers(idle_ms);
    if (more_ms >= share.ms / 2)
      lines.push_back(fmt::format("the GPU was starved by the CPU, and idle for {}{}",
                                  format_ms(more_ms),
                                  found.subject.peers.empty() ? "" : " more than usual"));
  }
}

void add_by_cause(const Examination& found, const Share& share, Lines& lines) {
  const Blame& blame = share.blame;
  switch (blame.cause) {
    case Cause::kOp:
      return add_op_evidence(found, share, lines);
    case Cause::kCpuStarved:
      return add_starvation_evidence(found, share, lines);
    case Cause::kUnknown:
      return lines.push_back(setting_for_unknown(*found.scene));
    case Cause::kGc:
      if (blame.tid == 0)
        lines.push_back(tally_text(found, &Thread::collections, "", "collection"));
      return;
    case Cause::kCompile:
      if (blame.label != nullptr && !blame.label->detail.empty())
        lines.push_back("because " + short_text(blame.label->detail, 256));
      return;
    case Cause::kGpu:
    case Cause::kGpuSync:
      return lines.push_back(tally_text(found, &Thread::cuda_waits, "", "blocking CUDA call"));
    case Cause::kQueue:
      for (const auto& [name, readings] : found.scene->counters) {
        if (name.find("queue") == std::string::npos) continue;
        lines.push_back(fmt::format("{} reached {:g}", short_text(name),
                                    highest(readings, found.subject.slow.time)));
      }
      [[fallthrough]];
    default:
      add_code_evidence(found, share, lines);
  }
}

}  // namespace

std::vector<std::string> evidence_for(const Examination& found, const Share& share) {
  Lines lines;
  add_by_cause(found, share, lines);
  if (share.blame.via != nullptr)
    lines.push_back("it waited in " + place_text(line_of(share.blame.via->line())));
  add_span_evidence(found, share, lines);
  if (share.contended_ms >= share.ms / 10) {
    lines.push_back(format_ms(share.contended_ms) +
                    " of this work's time went in sharing a CPU or the GIL");
  }
  if (&share == found.shares.data()) add_surroundings(found, share, lines);
  if (lines.empty()) {
    lines.push_back(fmt::format("the thread was there for {} of its {}",
                                format_ms(share.times.ms_within(share.times.whole())),
                                format_ms(found.subject.slow.ms())));
  }
  if (&share == found.shares.data()) add_what_is_missing(found, lines);
  return lines;
}

}  // namespace contprof::causes
