// A Timeline has as many slices as a page can hold: all of the long ones, and the short ones near
// the incident.
#pragma once

#include <compare>
#include <map>
#include <string>
#include <vector>

#include "fr_dump/analysis/stats/stats_json.h"
#include "fr_dump/model/flame_chart.h"

namespace contprof::html {

struct TimelineTrack {
  // In the order in which a thread's are shown.
  enum class Role : std::uint8_t {
    kSteps,
    kOverlapping,
    kThread,
    kState,
    kStack,
    kCollectives,
    kStream,
    kGaps
  };

  std::uint32_t process = 0;
  std::uint32_t tid = 0;  // or the stream
  std::uint32_t device = 0;
  Role role = Role::kThread;

  auto operator<=>(const TimelineTrack&) const = default;  // NOLINT(modernize-use-nullptr)
};

struct Timeline {
  struct Slice {
    // Its duration, over the focus's length plus its distance from the focus. That is multiplied
    // by kFavour on the tracks of the incident.
    double weight = 0;
    std::uint64_t arrival = 0;
    Period time;
    TimelineTrack track;
    Category category = Category::kOp;
    bool is_unfinished = false;
    std::string name;
    std::string args;  // see args.h
  };
  static constexpr double kFavour = 30;

  std::vector<Slice> slices;  // the heaviest first
  std::uint64_t of = 0;
  double weight_left_out = 0;                                              // the greatest
  std::map<std::pair<std::uint32_t, std::uint32_t>, std::string> threads;  // by process and tid
};

class TimelineBuilder {
 public:
  // The incident's time on the common clock, and its thread in the first process.
  TimelineBuilder(Period focus, std::uint32_t tid);

  // Each process's events come between these two.
  void begin_process(std::int64_t shift_ns);
  void add(const Event& event);
  void end_process(const RecordingInfo& info);
  Timeline finish();

 private:
  TimelineTrack track_of(const Event& event) const;
  void keep(const Event& event, const TimelineTrack& track);
  void prune();

  Period focus_;
  std::uint32_t tid_;
  std::uint32_t process_ = 0;
  std::int64_t shift_ns_ = 0;
  FlameChart frames_;
  Timeline timeline_;
};

// Adds the heaviest slices that fit to the open object. Times are in ns after `origin_ns`.
void add_timeline(stats::BoundedJson& json, const Timeline& timeline, std::int64_t origin_ns);

}  // namespace contprof::html
