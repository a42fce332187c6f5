#include "dump/export/chrome.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "dump/cut/clipper.h"
#include "dump/cut/extent_text.h"
#include "dump/export/chrome_gpu.h"
#include "dump/export/chrome_writer.h"
#include "dump/export/flame_chart.h"
#include "dump/export/tracks.h"
#include "dump/info_json.h"

namespace contprof {
namespace {

constexpr std::size_t kMostKeptOpen = 32768;  // more than a ring holds

std::string_view state_of(Flags flags) {
  const bool gil = (flags & kHoldsGil) != 0;
  if ((flags & kOnCpu) != 0) return gil ? "[running, GIL held]" : "[running, no GIL]";
  return gil ? "[waiting, GIL held]" : "[waiting, no GIL]";
}

std::string_view range_category(Category category) {
  if (category == Category::kOp) return "cpu_op";
  const bool as_named = category == Category::kNvtx || category == Category::kGap ||
                        category == Category::kCollective;
  return as_named ? traits(category).name : "user_annotation";
}

class ChromeExporter final : public EventSink {
 public:
  ChromeExporter(const GpuLinks& links, ChromeWriter& out, ChromeProcess& process,
                 std::optional<Extent> extent)
      : links_(links),
        out_(out),
        process_(process),
        extent_(std::move(extent)),
        pid_(process.pid()),
        gpu_(links, out_, tracks_, process),
        flames_([this](const FrameSlice& slice) { write_frame(slice); }) {}

  void section(Section section) override { section_ = section; }

  void event(const Event& event) override {
    ++ordinal_;
    if (event.category == Category::kCudaCall) return gpu_.write_call(ordinal_, event);
    if (is_on_device(event.category)) return gpu_.write_work(ordinal_, event);
    if (event.category == Category::kSample) return add_sample(event);
    if (event.category == Category::kMark) return write_mark(event);
    if (event.category == Category::kNativeStack) return write_native_stack(event);
    if (event.category == Category::kCounter) return write_counter(event);
    const bool comes_early = section_ == Section::kOpen || section_ == Section::kCollectives;
    if (comes_early && (event.flags & kOverlapping) != 0 && still_open_.size() < kMostKeptOpen) {
      // These end last, so placed last they need the fewest tracks.
      Event& kept = still_open_.emplace_back(event);
      kept.name = *kept_text_.emplace(event.name).first;
      kept.args = *kept_text_.emplace(event.args).first;
    } else {
      write_range(event, links_.owns_a_call(ordinal_) ? ordinal_ : 0);
    }
  }

  void end(const RecordingInfo& info) override {
    std::ranges::stable_sort(still_open_, {}, &Event::end_ns);
    for (const Event& event : still_open_) write_range(event);
    flames_.finish();
    for (const auto& [tid, sample] : last_samples_) write_state(sample);
    write_trigger(info);
    extent_ ? write_missing_parts(*extent_) : write_overwritten(info);
    int position = 0;
    for (const Track& track : tracks_.in_display_order(info)) {
      out_.metadata("thread_name", {pid_, track.id}, "name", tracks_.name_of(info, track));
      out_.metadata("thread_sort_index", {pid_, track.id}, "sort_index", position++);
    }
  }

 private:
  ChromeTrack single(std::uint32_t tid, TrackRole role) {
    return {pid_, tracks_.single(tid, role)};
  }

  ChromeTrack track_for(const Event& range) {
    if (range.category == Category::kCollective) {
      std::string group;
      for_each_arg(range.args, [&group](std::string_view key, const ArgValue& value) {
        const auto* text = std::get_if<std::string_view>(&value);
        if (key == "group" && text != nullptr) group = *text;
      });
      return {pid_, tracks_.for_collective(group, range.start_ns, range.end_ns)};
    }
    if ((range.flags & kOverlapping) == 0) return single(range.tid, TrackRole::kThread);
    if (range.category == Category::kGap)
      return {pid_, tracks_.with_room(pid_, TrackRole::kGaps, range.start_ns, range.end_ns)};
    if (range.category == Category::kStep) return single(range.tid, TrackRole::kSteps);
    const TrackRole role = range.category == Category::kObservation ? TrackRole::kObservations
                                                                    : TrackRole::kOverlapping;
    return {pid_, tracks_.with_room(range.tid, role, range.start_ns, range.end_ns)};
  }

  void write_range(const Event& range, Ordinal external_id = 0) {
    const std::string step_name =
        range.category == Category::kStep ? "ProfilerStep#" + std::to_string(range.number) : "";
    Json& json =
        out_.slice(range_category(range.category), step_name.empty() ? range.name : step_name,
                   track_for(range), range.start_ns, range.end_ns);
    json.key("args").open('{').fields(range.args);
    if (external_id != 0) json.field("External id", external_id);
    if (range.category == Category::kCollective) json.field("sequence", range.number);
    if ((range.flags & kFailed) != 0) json.field("failed", true);
    if ((range.flags & kUnfinished) != 0) json.field("unfinished", true);
    json.close('}');
    out_.done();
  }

  void write_mark(const Event& mark) {
    Json& json =
        out_.point("i", "mark", mark.name, single(mark.tid, TrackRole::kThread), mark.end_ns);
    json.field("s", "t").key("args").open('{').fields(mark.args);
    if (!mark.stack.empty()) {
      json.key("stack").open('[');
      for (const Frame& frame : mark.stack) json.value(frame_label(frame));
      json.close(']');
    }
    json.close('}');
    out_.done();
  }

  void write_native_stack(const Event& look) {
    Json& json = out_.point("i", "native_stack", "native stack",
                            single(look.tid, TrackRole::kThread), look.end_ns);
    json.field("s", "t").key("args").open('{').fields(look.args).key("stack").open('[');
    for (const Frame& frame : look.stack) json.value(native_frame_label(frame));
    json.close(']');
    if ((look.flags & kStackCut) != 0) json.field("outer_frames_missing", true);
    json.close('}');
    out_.done();
  }

  void write_counter(const Event& counter) {
    Json& json = out_.point("C", "counter", counter.name, {pid_, pid_}, counter.end_ns);
    json.key("args").open('{').fields(counter.args).close('}');
    out_.done();
  }

  // The state goes below the innermost frame, so it is written once that frame has been.
  void add_sample(const Event& sample) {
    for_each_arg(sample.args, [&](std::string_view key, const ArgValue& /*value*/) {
      if (key == kClippedStart) clipped_starts_[sample.tid] = sample.start_ns;
      if (key == kClippedEnd) clipped_ends_[sample.tid] = sample.end_ns;
    });
    flames_.add(sample);
    const auto [last, is_first] = last_samples_.try_emplace(sample.tid, sample);
    if (!is_first) write_state(std::exchange(last->second, sample));
  }

  void mark_edges(Json& args, std::uint32_t tid, Period time) const {
    const auto start = clipped_starts_.find(tid);
    const auto end = clipped_ends_.find(tid);
    if (start != clipped_starts_.end() && start->second == time.begin_ns)
      args.field(kClippedStart, true);
    if (end != clipped_ends_.end() && end->second == time.end_ns) args.field(kClippedEnd, true);
  }

  void write_state(const Event& sample) {
    Json& json =
        out_.slice("thread_state", state_of(sample.flags), single(sample.tid, TrackRole::kSamples),
                   sample.start_ns, sample.end_ns);
    json.key("args").open('{').field("samples", sample.number);
    json.field("gil", (sample.flags & kHoldsGil) != 0)
        .field("on_cpu", (sample.flags & kOnCpu) != 0);
    if ((sample.flags & kStackCut) != 0) json.field("outer_frames_missing", true);
    mark_edges(json, sample.tid, {sample.start_ns, sample.end_ns});
    json.close('}');
    out_.done();
  }

  void write_frame(const FrameSlice& frame) {
    Json& json = out_.slice("python_sample", frame_label({frame.function, frame.file, frame.line}),
                            single(frame.tid, TrackRole::kSamples), frame.start_ns, frame.end_ns);
    json.key("args").open('{').field("function", frame.function).field("file", frame.file);
    json.field("line", frame.line).field("thread", frame.tid).field("samples", frame.samples);
    json.field("gil_samples", frame.gil_samples).field("on_cpu_samples", frame.on_cpu_samples);
    mark_edges(json, frame.tid, {frame.start_ns, frame.end_ns});
    json.close('}');
    out_.done();
  }

  void write_trigger(const RecordingInfo& info) {
    const Trigger& trigger = info.trigger;
    const Period moment{trigger.time_ns, trigger.time_ns};
    if (extent_ && (trigger.kind == "stream" || !extent_->range.meets(moment))) return;
    Json& json =
        out_.point("i", "trigger", "trigger: " + trigger.kind, {pid_, pid_}, trigger.time_ns);
    json.field("s", process_.is_first() ? "g" : "p").key("args").open('{');
    add_fields(json, trigger);
    json.close('}');
    out_.done();
  }

  void write_missing_parts(const Extent& extent) {
    for (const auto& [time, held] : extent.parts()) {
      if (held == Extent::Held::kBoth) continue;
      const ChromeTrack track{
          pid_, tracks_.with_room(pid_, TrackRole::kGaps, time.begin_ns, time.end_ns)};
      out_.slice("loss", kHeldNames[index_of(held)], track, time.begin_ns, time.end_ns);
      out_.done();
    }
  }

  // Without this, a stretch whose ops were overwritten would look idle.
  void write_overwritten(const RecordingInfo& info) {
    const auto held = info.coverage.held_s.find("detail");
    const auto lost = info.coverage.lost.find("detail_overwritten");
    if (held == info.coverage.held_s.end() || lost == info.coverage.lost.end()) return;
    const double held_ns = held->second * 1e9;
    if (lost->second > 0 && held_ns >= 0 &&
        held_ns < static_cast<double>(info.end_ns - info.begin_ns)) {
      out_.point("i", "loss", "short ops before here were overwritten", {pid_, pid_},
                 info.end_ns - std::llround(held_ns))
          .field("s", process_.is_alone() ? "g" : "p");
      out_.done();
    }
  }

  const GpuLinks& links_;
  ChromeWriter& out_;
  ChromeProcess& process_;
  std::optional<Extent> extent_;
  std::uint32_t pid_;
  Tracks tracks_;
  ChromeGpu gpu_;
  FlameChart flames_;
  Ordinal ordinal_ = 0;
  Section section_ = Section::kOpen;
  std::vector<Event> still_open_;
  std::set<std::string> kept_text_;
  std::map<std::uint32_t, std::int64_t>
      clipped_starts_;  // where a cut goes through a thread's samples
  std::map<std::uint32_t, std::int64_t> clipped_ends_;
  std::map<std::uint32_t, Event> last_samples_;  // their views are stale, and not used
};

void write_trace(std::span<Process> processes, const JobClock& clock, Output& output) {
  ChromeWriter out(output);
  out.begin(clock.begin_ns());
  std::vector<ChromeProcess> placed = ChromeProcess::place(processes, clock);
  for (std::size_t i = 0; i < processes.size(); ++i) {
    out.shift_by(clock.shift_of(processes[i].info()).ns);
    placed[i].announce(out);
    processes[i].with_source([&](EventSource& source) {
      const GpuLinks links(source);
      ChromeExporter exporter(links, out, placed[i], processes[i].extent());
      source.read(exporter);
    });
  }

  Json& json = out.end_events(processes.size() == 1 ? processes.front().info().rank : std::nullopt);
  json.field("schemaVersion", 1).field("displayTimeUnit", "ms").key("contprof").open('{');
  add_fields(json, processes.front().info());
  if (const auto& extent = processes.front().extent()) add_fields(json, *extent);
  if (processes.size() > 1) {
    json.key("processes").open('[');
    for (std::size_t i = 0; i < processes.size(); ++i) {
      add_fields(json.open('{').field("trace_pid", placed[i].pid()), processes[i].info());
      json.close('}');
    }
    json.close(']');
  }
  json.close('}');
  out.finish();
}

}  // namespace

void write_chrome(std::span<Process> processes, const ExportOptions& /*options*/, Output& output) {
  write_trace(processes, JobClock(processes), output);
}

void write_chrome_of_one(const JobClock& clock, Process& one, Output& output) {
  write_trace({&one, 1}, clock, output);
}

}  // namespace contprof
