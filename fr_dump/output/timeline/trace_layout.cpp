#include "fr_dump/output/timeline/trace_layout.h"

#include <algorithm>
#include <set>

#include "dump/recording_info.h"
#include "fr_dump/model/slice_stream.h"
#include "fr_dump/output/common/trace_events.h"
#include "fr_dump/output/timeline/trace_gpu.h"
#include "fr_dump/output/timeline/trace_samples.h"
#include "fr_dump/output/timeline/tracks.h"

namespace contprof::timeline {
namespace {

constexpr std::size_t kMostKeptOpen = 32768;  // more than a ring holds

class TraceLayout final : public EventSink {
 public:
  TraceLayout(const GpuLinks& links, TraceWriter& out, TraceProcess& process, Coverage coverage)
      : links_(links),
        out_(out),
        process_(process),
        coverage_(std::move(coverage)),
        pid_(process.pid()),
        gpu_(links, out, tracks_, process),
        samples_(out, tracks_, pid_) {}

  void begin(const RecordingInfo& info) override { samples_.begin(info); }
  void section(Section section) override { section_ = section; }

  void event(const Event& event) override {
    ++ordinal_;
    if (is_on_device(event.category)) return gpu_.write_work(ordinal_, event);
    switch (event.category) {
      case Category::kCudaCall:
        return gpu_.write_call(ordinal_, event);
      case Category::kSample:
        return samples_.add_sample(event);
      case Category::kUsage:
        return samples_.add_usage(event);
      case Category::kTask:
        return samples_.add_task(event);
      case Category::kNativeStack:
        return samples_.add_native_stack(event);
      case Category::kMark:
        return write_mark(event);
      case Category::kCounter:
        return out_.counter({"counter", event.name, {pid_, pid_}, event.end_ns},
                            args_.of(event.args));
      default:
        return add_range(event);
    }
  }

  void end(const RecordingInfo& info) override {
    std::ranges::stable_sort(still_open_, {}, &Event::end_ns);
    for (const Event& event : still_open_) write_range(event, ++ordinal_);
    samples_.finish();
    write_trigger(info);
    coverage_.is_cut ? write_missing_parts() : write_overwritten(info);
    std::uint32_t position = 0;
    for (const Track& track : tracks_.in_display_order(info)) {
      out_.name_track({pid_, track.id}, tracks_.name_of(info, track), position++);
    }
  }

 private:
  void add_range(const Event& range) {
    const bool comes_early = section_ == Section::kOpen || section_ == Section::kCollectives;
    if (comes_early && (range.flags & kOverlapping) != 0 && still_open_.size() < kMostKeptOpen) {
      // These end last, so placed last they need the fewest tracks.
      Event& kept = still_open_.emplace_back(range);
      kept.name = *kept_text_.emplace(range.name).first;
      kept.args = *kept_text_.emplace(range.args).first;
    } else {
      write_range(range, ordinal_);
    }
  }

  std::uint32_t track_for(const Event& range) {
    if (range.category == Category::kCollective) {
      return tracks_.for_collective(text_arg(range.args, "group"), range.start_ns, range.end_ns);
    }
    if ((range.flags & kOverlapping) == 0) return tracks_.single(range.tid, TrackRole::kThread);
    if (range.category == Category::kGap)
      return tracks_.with_room(pid_, TrackRole::kGaps, range.start_ns, range.end_ns);
    if (range.category == Category::kStep) return tracks_.single(range.tid, TrackRole::kSteps);
    const TrackRole role = range.category == Category::kObservation ? TrackRole::kObservations
                                                                    : TrackRole::kOverlapping;
    return tracks_.with_room(range.tid, role, range.start_ns, range.end_ns);
  }

  void write_range(const Event& range, Ordinal ordinal) {
    std::string made;
    args_.of(range.args);
    if (range.category == Category::kImported) args_.hidden_key = "cat";
    if (links_.owns_a_call(ordinal)) args_.add("External id", ordinal);
    if (range.category == Category::kCollective) {
      args_.add("sequence", static_cast<std::int64_t>(range.number));
    }
    args_.mark("failed", (range.flags & kFailed) != 0);
    args_.mark("unfinished", (range.flags & kUnfinished) != 0);
    const SlicePlace place{
        {pid_, track_for(range)}, range.start_ns, range.end_ns, nesting_order(range, ordinal)};
    out_.slice({trace_category(range), trace_name(range, made), place}, args_);
  }

  void write_mark(const Event& mark) {
    const std::string stack = mark.stack.empty() ? "" : stack_as_json(mark.stack, frame_label);
    args_.of(mark.args).json_object = stack;
    const TraceTrack track{pid_, tracks_.single(mark.tid, TrackRole::kThread)};
    out_.instant({"mark", mark.name, track, mark.end_ns}, TraceScope::kTrack, args_);
  }

  void write_trigger(const RecordingInfo& info) {
    const Trigger& trigger = info.trigger;
    const Period moment{trigger.time_ns, trigger.time_ns};
    if (coverage_.is_cut &&
        (trigger.kind == TriggerKind::kStream || !coverage_.range.meets(moment)))
      return;
    std::string fields;
    Json json(fields);
    add_fields(json.open('{'), trigger);
    json.close('}');
    args_.of({}).json_object = fields;
    out_.instant({"trigger", "trigger: " + trigger.kind.name(), {pid_, pid_}, trigger.time_ns},
                 process_.is_first() ? TraceScope::kGlobal : TraceScope::kProcess, args_);
  }

  void write_missing_parts() {
    for (const auto& [time, held] : coverage_.parts()) {
      if (held == Coverage::Held::kBoth) continue;
      const TraceTrack track{pid_,
                             tracks_.with_room(pid_, TrackRole::kGaps, time.begin_ns, time.end_ns)};
      out_.slice({"loss", kHeldNames[index_of(held)], {track, time.begin_ns, time.end_ns}},
                 args_.of({}));
    }
  }

  // Without this, a stretch whose ops were overwritten would look idle.
  void write_overwritten(const RecordingInfo& info) {
    const std::int64_t ns = coverage_.lane(Lane::kDetail).hull().begin_ns;
    if (!coverage_.has_lost_detail || ns <= info.begin_ns) return;
    out_.instant({"loss", "short ops before here were overwritten", {pid_, pid_}, ns},
                 process_.is_alone() ? TraceScope::kGlobal : TraceScope::kProcess, args_.of({}));
  }

  const GpuLinks& links_;
  TraceWriter& out_;
  TraceProcess& process_;
  Coverage coverage_;
  std::uint32_t pid_;
  Tracks tracks_;
  TraceArgs args_;
  TraceGpu gpu_;
  TraceSamples samples_;
  Ordinal ordinal_ = 0;
  Section section_ = Section::kOpen;
  std::vector<Event> still_open_;
  std::set<std::string> kept_text_;
};

}  // namespace

std::string lay_out_trace(std::span<Recording> processes, const JobClock& clock, TraceWriter& out) {
  std::vector<TraceProcess> placed = TraceProcess::place(processes, clock);
  for (std::size_t i = 0; i < processes.size(); ++i) {
    out.count_from(clock.begin_ns() - clock.shift_of(processes[i].info()).ns);
    placed[i].announce(out);
    processes[i].with_source([&](StoredSource& source) {
      const GpuLinks links(source);
      TraceLayout layout(links, out, placed[i], processes[i].coverage());
      source.read(layout);
    });
  }

  std::string description;
  Json json(description);
  add_fields(json.open('{'), processes.front().info());
  if (const Coverage& coverage = processes.front().coverage(); coverage.is_cut)
    add_fields(json, coverage);
  if (processes.size() > 1) {
    json.key("processes").open('[');
    for (std::size_t i = 0; i < processes.size(); ++i) {
      add_fields(json.open('{').field("trace_pid", placed[i].pid()), processes[i].info());
      json.close('}');
    }
    json.close(']');
  }
  json.close('}');
  return description;
}

}  // namespace contprof::timeline
