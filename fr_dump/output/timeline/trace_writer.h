// A timeline has one layout, which decides what goes on which track, and a writer for each syntax.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "fr_dump/output/common/trace_args.h"
#include "recorder/event.h"

namespace contprof {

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

// The outer of two ranges ends last, so it comes later in the stream. But those that a cut has
// left unfinished come outermost first, and a CUDA call, whenever it comes, is inside.
inline std::int64_t nesting_order(const Event& event, std::int64_t ordinal) {
  constexpr std::int64_t kOutermost = -(std::int64_t{1} << 48);
  if (event.category == Category::kCudaCall) return ordinal;
  return (event.flags & kUnfinished) != 0 ? kOutermost + ordinal : -ordinal;
}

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

}  // namespace contprof
