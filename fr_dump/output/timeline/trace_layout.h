// A timeline has one layout, which decides what goes on which track, and a writer for each syntax.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "dump/output.h"
#include "fr_dump/model/job_clock.h"
#include "fr_dump/model/recording.h"
#include "fr_dump/output/common/exporter.h"
#include "fr_dump/output/common/trace_events.h"

namespace contprof::timeline {

struct TraceTrack {
  std::uint32_t pid = 0;
  std::uint32_t tid = 0;
  bool on_device = false;
};

// Of slices with the same track and times, the one with the lowest order is outermost.
struct SlicePlace {
  TraceTrack track;
  std::int64_t start_ns = 0;
  std::int64_t end_ns = 0;
  std::int64_t order = 0;
};

struct TraceArrow {
  std::uint64_t id = 0;
  SlicePlace from;                // it starts no later than the arrow's target
  bool from_comes_later = false;  // than the target, among the writer's calls
};

struct TraceSlice {
  std::string_view category;
  std::string_view name;
  SlicePlace place;
  std::optional<TraceArrow> arrow = std::nullopt;  // that leads to it
};

enum class TraceScope : std::uint8_t { kTrack, kProcess, kGlobal };

// A moment.
struct TracePoint {
  std::string_view category;
  std::string_view name;
  TraceTrack track;
  std::int64_t ns = 0;
};

// Events come in any order. A process is named before its events, and a track at any time.
class TraceWriter {
 public:
  TraceWriter() = default;
  TraceWriter(const TraceWriter&) = delete;
  TraceWriter& operator=(const TraceWriter&) = delete;
  virtual ~TraceWriter() = default;

  // The time that is 0 in the trace, on the clock of the events that follow.
  void count_from(std::int64_t ns) { origin_ns_ = ns; }

  virtual void name_process(std::uint32_t pid, std::string_view name, std::string_view label,
                            std::optional<std::uint64_t> position) = 0;
  virtual void name_track(TraceTrack track, std::string_view name, std::uint32_t position) = 0;
  virtual void slice(const TraceSlice& slice, const TraceArgs& args) = 0;
  virtual void instant(const TracePoint& point, TraceScope scope, const TraceArgs& args) = 0;
  // Each argument is a series of its own.
  virtual void counter(const TracePoint& point, const TraceArgs& args) = 0;

 protected:
  std::int64_t in_trace(std::int64_t ns) const { return ns > origin_ns_ ? ns - origin_ns_ : 0; }

 private:
  std::int64_t origin_ns_ = 0;
};

// Gives `out` all the events and tracks of these processes, from clock.begin_ns(). Returns a JSON
// object that describes the recordings, with their triggers and losses.
std::string lay_out_trace(std::span<Recording> processes, const JobClock& clock, TraceWriter& out);

// Chrome's trace event JSON, with the categories and argument names of torch.profiler's.
void write_chrome(std::span<Recording> processes, const ExportOptions& options, Output& output);
// One process alone, but on the clock and from the starting time that it shares with others.
void write_chrome_of_one(const JobClock& clock, Recording& one, Output& output);

}  // namespace contprof::timeline
