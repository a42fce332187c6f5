// TraceSamples lays out what comes from sampling threads: their stacks, states, tasks and usage.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>

#include "fr_dump/model/flame_chart.h"
#include "fr_dump/output/timeline/trace_layout.h"
#include "fr_dump/output/timeline/tracks.h"

namespace contprof::timeline {

// {"stack": [...]}, outermost first.
std::string stack_as_json(std::span<const Frame> stack, std::string (*label)(const Frame&));

// The part of a trace that comes from sampling threads: their stacks, states, tasks and usage.
class TraceSamples {
 public:
  TraceSamples(TraceWriter& out, Tracks& tracks, std::uint32_t pid)
      : out_(out),
        tracks_(tracks),
        pid_(pid),
        flames_([this](const FrameSlice& slice) { write_frame(slice); }) {}

  void begin(const RecordingInfo& info) { names_.threads = info.threads; }
  void add_sample(const Event& sample);
  void add_usage(const Event& usage);
  void add_task(const Event& task);
  void add_native_stack(const Event& capture);
  void finish();

 private:
  struct State {
    Event sample;  // its views are stale, and not used
    std::uint32_t stride;
    std::int64_t held_us;
  };

  void write_frame(const FrameSlice& frame);
  void write_state(const State& state);
  void write_on_stack_track(std::string_view category, std::string_view name, std::uint32_t tid,
                            Period time, std::int64_t order);
  void write_usage(std::uint32_t tid, std::int64_t ns, double cpu_percent, double queue_percent);

  TraceWriter& out_;
  Tracks& tracks_;
  std::uint32_t pid_;
  RecordingInfo names_;  // only its threads
  TraceArgs args_;
  FlameChart flames_;
  std::int64_t frames_written_ = 0;
  // By thread.
  std::map<std::uint32_t, State> last_samples_;
  std::map<std::uint32_t, std::int64_t> clipped_starts_;  // where a cut goes through its samples
  std::map<std::uint32_t, std::int64_t> clipped_ends_;
  std::map<std::uint32_t, std::int64_t> usage_ends_;
};

}  // namespace contprof::timeline
