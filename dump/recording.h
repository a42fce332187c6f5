// The event stream: every input is an EventSource, and every exporter or analysis an EventSink.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "recorder/event.h"

namespace contprof {

// The range that broke a rule.
struct Subject {
  std::string category;
  std::string name;
  std::string args;  // as text, such as "id=7f3a"
  std::uint32_t tid = 0;
  std::int64_t start_ns = 0;
  std::int64_t end_ns = 0;
  bool unfinished = false;
  double limit_ms = 0;
};

struct Trigger {
  std::string kind;
  std::string reason;
  std::int64_t time_ns = 0;
  std::string incident;    // shared by the dumps that one trigger gave in a job's processes
  std::uint32_t tid = 0;   // the thread that crashed, if one did
  bool recovered = false;  // made from the ring of a process that had died
  std::optional<Subject> subject;
  std::uint64_t merged = 0;      // other breaches in this incident
  std::uint64_t suppressed = 0;  // breaches that a cooldown held back since the last dump
};

// How much of the past a recording has, and what it lacks.
struct Coverage {
  std::map<std::string, double> held_s;       // by lane
  std::map<std::string, std::uint64_t> lost;  // by the names in recorder/loss.h
  std::uint64_t before_window = 0;
  std::uint64_t buffer_for_window = 0;
  double overview_threshold_ms = 0;
  std::uint64_t threshold_raises = 0;
  std::uint64_t names_moved_to_detail = 0;
  // What fr-dump was told to leave out, for people: a sentence for each selection.
  std::vector<std::string> left_out;
};

// A process's place in a distributed job.
struct RankInfo {
  std::uint32_t rank = 0;
  std::uint32_t world_size = 0;  // 0 if unknown
  // Add the offset to a time to get rank 0's. It is off by at most the error; -1 if unmeasured.
  std::int64_t clock_offset_ns = 0;
  std::int64_t clock_error_ns = -1;
};

struct RecordingInfo {
  std::string written_by;
  std::string host;
  std::uint32_t pid = 0;
  std::string program;
  std::string job;
  std::optional<RankInfo> rank;
  std::map<std::string, std::vector<std::uint32_t>> groups;  // name -> ranks in the job
  std::map<std::string, std::string> attachments;
  std::uint64_t buffer = 0;
  double window_s = 0;
  std::int64_t end_ns = 0;  // no event ends later
  Trigger trigger;
  Coverage coverage;
  std::map<std::string, std::string> sources;  // name -> status
  std::map<std::uint32_t, std::string> threads;
  // No event starts earlier. 0 if the source cannot know before it has been read.
  std::int64_t begin_ns = 0;
};

// Events come in this order. Within a section, each thread's come in the order they ended,
// except for those from CUPTI.
enum class Section : std::uint8_t { kOpen, kCollectives, kOverview, kDetail };
inline constexpr std::array<std::string_view, 4> kSectionNames{"open", "collectives", "overview",
                                                               "detail"};

class EventSink {
 public:
  EventSink() = default;
  EventSink(const EventSink&) = delete;
  EventSink& operator=(const EventSink&) = delete;
  virtual ~EventSink() = default;

  // A source may skip a run of events, all within these times, that is not wanted. It need not.
  virtual bool wants(Section /*section*/, std::int64_t /*begin_ns*/,
                     std::int64_t /*end_ns*/) const {
    return true;
  }
  virtual void begin(const RecordingInfo& /*info*/) {}
  virtual void section(Section /*section*/) {}
  virtual void event(const Event& event) = 0;
  // The coverage is now final.
  virtual void end(const RecordingInfo& /*info*/) {}
};

class EventSource {
 public:
  EventSource() = default;
  EventSource(const EventSource&) = delete;
  EventSource& operator=(const EventSource&) = delete;
  virtual ~EventSource() = default;

  // A file gives the same events each time. A live ring can be read only once.
  virtual void read(EventSink& sink) = 0;
};

// Arguments for people to read: "id=7f3a tokens=12".
std::string describe_args(std::string_view args);

}  // namespace contprof
