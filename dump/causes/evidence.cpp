#include "dump/causes/evidence.h"

#include <algorithm>
#include <cmath>

#include "dump/causes/phrases.h"
#include "dump/explain/wording.h"

namespace contprof::causes {
namespace {

// Counters are read about this often.
constexpr std::int64_t kCounterLagNs = 150 * kMsNs;

using Lines = std::vector<std::string>;

template <typename Key>
Key longest_of(const std::map<Key, double>& ms) {
  return ms.empty()
             ? Key()
             : std::ranges::max_element(ms, {}, [](const auto& one) { return one.second; })->first;
}

struct Tally {
  double count = 0;
  double ms = 0;
  std::map<std::string_view, double> ms_by_detail;
};

// Per range. With an empty name, of all.
Tally tally(const Scene& scene, Track<Named> Thread::*track, std::span<const Range> ranges,
            std::string_view name) {
  Tally sum;
  const double weight = 1 / static_cast<double>(std::max<std::size_t>(ranges.size(), 1));
  for (const Range& range : ranges) {
    (scene.thread(range.tid).*track).each(range.time, [&](Period part, const Named& one) {
      if (!name.empty() && one.label->name != name) return;
      sum.count += weight;
      sum.ms += weight * ms_of(part);
      sum.ms_by_detail[one.label->detail] += ms_of(part);
    });
  }
  return sum;
}

std::string tally_text(const Examination& found, Track<Named> Thread::*track, std::string_view name,
                       std::string_view noun) {
  const Tally slow = tally(*found.scene, track, {&found.subject.slow, 1}, name);
  std::string text =
      fmt::format("{} took {}", counted(std::lround(slow.count), noun), format_ms(slow.ms));
  if (found.subject.peers.empty()) return text;
  const Tally usual = tally(*found.scene, track, found.subject.peers, name);
  return text + (usual.count == 0 ? "; its peers have none"
                                  : fmt::format("; its peers average {:.3g}, in {}", usual.count,
                                                format_ms(usual.ms)));
}

double value_at(const std::vector<Reading>& readings, std::int64_t ns) {
  const auto later = std::ranges::upper_bound(readings, ns, {}, &Reading::time_ns);
  return later != readings.begin() ? std::prev(later)->value : readings.empty() ? 0 : later->value;
}

double rise_of(const Examination& found, std::string_view ending) {
  const Period time = found.subject.slow.time;
  double rise = 0;
  for (const auto& [name, readings] : found.scene->counters) {
    if (!name.ends_with(ending)) continue;
    rise += highest(readings, {time.begin_ns, time.end_ns + kCounterLagNs}) -
            value_at(readings, time.begin_ns);
  }
  return rise;
}

void add_op_evidence(const Examination& found, const Share& share, Lines& lines) {
  const Scene& scene = *found.scene;
  if (const Label* op = share.blame.label) {
    const Range& slow = found.subject.slow;
    const Tally own = tally(scene, &Thread::ops, {&slow, 1}, op->name);
    if (own.count > 0)
      lines.push_back(
          tally_text(found, &Thread::ops, op->name, scene.has_detail ? "call" : "long call"));
    if (own.ms < share.ms / 2)
      lines.push_back("in all, " + tally_text(found, &Thread::ops, "", "op") +
                      ", besides the Python between them");
    const std::string_view shapes = longest_of(own.ms_by_detail);
    const std::string_view usual =
        longest_of(tally(scene, &Thread::ops, found.subject.peers, op->name).ms_by_detail);
    if (!shapes.empty()) {
      lines.push_back("its inputs were " + short_text(shapes) +
                      (usual.empty()     ? ""
                       : usual == shapes ? ", as usual"
                                         : ", against a usual " + short_text(usual)));
    } else if (!found.subject.peers.empty() && op_phrase(found, op->name).starts_with("slower")) {
      lines.emplace_back("shapes=True would show whether its inputs were bigger");
    }
    const Named* inner = nullptr;
    for (const Named& one : scene.thread(slow.tid).long_ops) {
      if (share.times.ms_within(one.time) < share.ms / 2 || one.label->name == op->name) continue;
      if (inner == nullptr || ms_of(one.time) < ms_of(inner->time)) inner = &one;
    }
    if (inner != nullptr)
      lines.push_back(fmt::format("inside it, {} took {}", short_text(inner->label->name),
                                  format_ms(ms_of(inner->time))));
  }
  if (!scene.has_detail) {
    const std::uint64_t needed = scene.info.coverage.buffer_for_window;
    lines.push_back(
        "the short ops of that time are not held; " +
        (needed > scene.info.buffer ? "buffer=" + format_bytes(needed) : "a larger buffer") +
        " would keep them");
  }
}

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

// What bears on the whole range is told once, with its largest share.
void add_surroundings(const Examination& found, const Share& share, Lines& lines) {
  constexpr double kMuchMemory = 64 << 20;
  if (const double faults = rise_of(found, "major_faults"); faults >= 10) {
    lines.push_back(
        fmt::format("meanwhile the process had {:.0f} page faults that needed the disk", faults));
  }
  if (const double bytes = rise_of(found, "rss_bytes"); bytes >= kMuchMemory) {
    lines.push_back("meanwhile its resident memory grew by " + format_bytes(std::llround(bytes)));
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

double highest(const std::vector<Reading>& readings, Period time) {
  double most = value_at(readings, time.begin_ns);
  for (const Reading& reading : readings) {
    if (time.meets({reading.time_ns, reading.time_ns})) most = std::max(most, reading.value);
  }
  return most;
}

std::string_view system_call_of(const Examination& found, const Share& share) {
  if (share.blame.cause != Cause::kBlocked || share.blame.is_await) return {};
  std::map<std::string_view, double> ms;
  for (const Stretch& wait : share.times.items) {
    found.scene->thread(found.subject.slow.tid)
        .samples.each(wait.time, [&ms](Period part, const Sample& sample) {
          if (!sample.call.empty()) ms[sample.call] += ms_of(part);
        });
  }
  return longest_of(ms);
}

std::string op_phrase(const Examination& found, std::string_view op) {
  const Scene& scene = *found.scene;
  std::string name = short_text(op);
  if (found.subject.peers.empty()) return name;
  const Tally slow = tally(scene, &Thread::ops, {&found.subject.slow, 1}, op);
  const Tally usual = tally(scene, &Thread::ops, found.subject.peers, op);
  const std::string_view shapes = longest_of(slow.ms_by_detail);
  if (usual.count == 0 || !scene.has_detail)
    return slow.count < 4 ? name : "more ops, such as " + name + ",";
  const double by_number = (slow.count - usual.count) * usual.ms / usual.count;
  if (by_number >= (slow.ms - usual.ms) / 3) return "more ops, such as " + name + ",";
  const bool is_new_shape = !shapes.empty() && !usual.ms_by_detail.contains(shapes);
  return is_new_shape || (shapes.empty() && !found.subject.unlikeness.empty())
             ? "bigger inputs to " + name
             : "slower " + name;
}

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
  return lines;
}

}  // namespace contprof::causes
