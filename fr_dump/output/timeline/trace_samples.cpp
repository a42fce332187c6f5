#include "fr_dump/output/timeline/trace_samples.h"

#include <cmath>
#include <utility>

#include "dump/json.h"
#include "fr_dump/model/conventions.h"
#include "fr_dump/model/wording.h"
#include "fr_dump/output/common/trace_events.h"

namespace contprof::timeline {

std::string stack_as_json(std::span<const Frame> stack, std::string (*label)(const Frame&)) {
  std::string text;
  Json json(text);
  json.open('{').key("stack").open('[');
  for (const Frame& frame : stack) json.value(label(frame));
  json.close(']').close('}');
  return text;
}

// The state goes below the innermost frame, so it is written once that frame has been.
void TraceSamples::add_sample(const Event& sample) {
  if (has_arg(sample, kClippedStart)) clipped_starts_[sample.tid] = sample.start_ns;
  if (has_arg(sample, kClippedEnd)) clipped_ends_[sample.tid] = sample.end_ns;
  flames_.add(sample);
  const State state{sample, stride_of(sample), std::llround(amount_in(sample, "held_us"))};
  const auto [last, is_first] = last_samples_.try_emplace(sample.tid, state);
  if (!is_first) write_state(std::exchange(last->second, state));
}

void TraceSamples::add_usage(const Event& usage) {
  if (usage.end_ns <= usage.start_ns) return;
  const auto percent = [&usage](std::string_view key) {
    const double ns = number_arg(usage.args, key).value_or(0) * 1e3;
    const double tenths = 1e3 * ns / static_cast<double>(usage.end_ns - usage.start_ns);
    // A cut shortens the time, and leaves the arguments.
    return tenths > 0 ? std::round(std::min(tenths, 1e3)) / 10 : 0;
  };
  // A counter keeps its value, so a time without a record needs a zero.
  const auto [last_end, is_first] = usage_ends_.try_emplace(usage.tid, usage.end_ns);
  if (!is_first && last_end->second < usage.start_ns)
    write_usage(usage.tid, last_end->second, 0, 0);
  last_end->second = std::max(last_end->second, usage.end_ns);
  write_usage(usage.tid, usage.start_ns, percent("cpu_us"), percent("run_queue_us"));
}

void TraceSamples::add_task(const Event& task) {
  std::string made;
  const std::string_view name = trace_name(task, made);
  const std::string stack = task.stack.empty() ? "" : stack_as_json(task.stack, frame_label);
  args_.of(task.args).add("task", static_cast<std::int64_t>(task.number)).json_object = stack;
  if (!task.name.empty()) args_.add("task_name", task.name);
  args_.mark("unfinished", (task.flags & kUnfinished) != 0);
  const TraceTrack track{
      pid_, tracks_.with_room(task.tid, TrackRole::kTasks, task.start_ns, task.end_ns)};
  out_.slice({"task", name, {track, task.start_ns, task.end_ns}}, args_);
}

void TraceSamples::add_native_stack(const Event& capture) {
  const std::string stack = stack_as_json(capture.stack, native_frame_label);
  args_.of(capture.args).mark("outer_frames_missing", (capture.flags & kStackCut) != 0);
  args_.json_object = stack;
  const TraceTrack track{pid_, tracks_.single(capture.tid, TrackRole::kThread)};
  out_.instant({"native_stack", "native stack", track, capture.end_ns}, TraceScope::kTrack, args_);
}

void TraceSamples::finish() {
  flames_.finish();
  for (const auto& [tid, state] : last_samples_) write_state(state);
  for (const auto& [tid, end_ns] : usage_ends_) write_usage(tid, end_ns, 0, 0);
}

void TraceSamples::write_frame(const FrameSlice& frame) {
  args_.of({}).add("function", frame.function).add("file", frame.file).add("line", frame.line);
  args_.add("thread", frame.tid).add("samples", static_cast<std::int64_t>(frame.samples));
  args_.add("gil_samples", static_cast<std::int64_t>(frame.gil_samples));
  args_.add("on_cpu_samples", static_cast<std::int64_t>(frame.on_cpu_samples));
  write_on_stack_track("python_sample", frame_label({frame.function, frame.file, frame.line}),
                       frame.tid, {frame.start_ns, frame.end_ns}, ++frames_written_);
}

void TraceSamples::write_state(const State& state) {
  const Event& sample = state.sample;
  args_.of({}).add("samples", static_cast<std::int64_t>(sample.number));
  if (state.stride > 1) args_.add("stride", std::int64_t{state.stride});
  if (state.held_us > 0) args_.add("held_us", state.held_us);
  args_.add("gil", (sample.flags & kHoldsGil) != 0).add("on_cpu", (sample.flags & kOnCpu) != 0);
  args_.mark("waits_for_gil", (sample.flags & kWaitsForGil) != 0);
  args_.mark("waits_for_cpu", (sample.flags & kWaitsForCpu) != 0);
  args_.mark("outer_frames_missing", (sample.flags & kStackCut) != 0);
  std::string unused;
  write_on_stack_track(trace_category(sample), trace_name(sample, unused), sample.tid,
                       {sample.start_ns, sample.end_ns}, INT64_MAX);
}

void TraceSamples::write_on_stack_track(std::string_view category, std::string_view name,
                                        std::uint32_t tid, Period time, std::int64_t order) {
  const auto is_at = [tid](const std::map<std::uint32_t, std::int64_t>& edges, std::int64_t ns) {
    const auto edge = edges.find(tid);
    return edge != edges.end() && edge->second == ns;
  };
  args_.mark(kClippedStart, is_at(clipped_starts_, time.begin_ns));
  args_.mark(kClippedEnd, is_at(clipped_ends_, time.end_ns));
  const TraceTrack track{pid_, tracks_.single(tid, TrackRole::kSamples)};
  out_.slice({category, name, {track, time.begin_ns, time.end_ns, order}}, args_);
}

void TraceSamples::write_usage(std::uint32_t tid, std::int64_t ns, double cpu_percent,
                               double queue_percent) {
  const std::string name = thread_name(names_, tid) + " [" + std::to_string(tid) + "]";
  args_.of({}).add("cpu_percent", cpu_percent).add("run_queue_percent", queue_percent);
  out_.counter({"usage", name, {pid_, pid_}, ns}, args_);
}

}  // namespace contprof::timeline
