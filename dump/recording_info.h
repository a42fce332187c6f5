// RecordingInfo is what a recording says about itself: whose it is, why it was made, and what it
// lacks. Fields<T> lists each struct's fields once, for the file format and for JSON.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "dump/json.h"
#include "dump/period.h"

namespace contprof {

// A TriggerKind is one of these values, or keeps the name of one that a later version has added.
class TriggerKind {
 public:
  enum Value : std::uint8_t {
    kNone,
    kCall,
    kSignal,
    kLatency,
    kStall,
    kCollectiveTimeout,
    kGpuError,
    kMemory,
    kSlowdown,
    kNonfinite,
    kCrash,
    kExit,
    kPeer,
    kExternal,
    kStream,
    kImport,
    kOther,
  };

  TriggerKind(Value value = kNone) : value_(value) {}
  static TriggerKind named(std::string_view name);

  operator Value() const { return value_; }
  std::string name() const { return value_ == kOther ? other_ : std::string(kNames[value_]); }

 private:
  static constexpr std::array<std::string_view, kOther> kNames{
      "",          "call",     "signal",   "latency",   "stall", "collective_timeout",
      "gpu_error", "memory",   "slowdown", "nonfinite", "crash", "exit",
      "peer",      "external", "stream",   "import"};

  Value value_;
  std::string other_;
};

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

  Period time() const { return {start_ns, end_ns}; }
};

struct Trigger {
  TriggerKind kind;
  std::string reason;
  std::int64_t time_ns = 0;
  std::string incident;    // shared by the dumps that one trigger gave in a job's processes
  std::uint32_t tid = 0;   // the thread that crashed, if one did
  bool recovered = false;  // made from the ring of a process that had died
  bool killed = false;     // that had left no word of its end
  bool stopped = false;    // made from outside, while the process did not run
  bool exception = false;  // the crash is an uncaught exception
  std::string own_reason;  // of a peer that was read from outside: what became of it
  std::optional<Subject> subject;
  std::uint64_t merged = 0;      // other breaches in this incident
  std::uint64_t suppressed = 0;  // breaches that a cooldown held back since the last dump
};

// How much of the past a recording has, and what it lacks.
struct CoverageInfo {
  std::map<std::string, double> held_s;       // by lane
  std::map<std::string, std::uint64_t> lost;  // by the names in recorder/loss.h
  std::uint64_t before_window = 0;
  std::uint64_t buffer_for_window = 0;
  double overview_threshold_ms = 0;
  std::uint64_t threshold_raises = 0;
  std::uint64_t names_moved_to_detail = 0;
  // What fr-dump was told to leave out, for people: a sentence for each selection.
  std::vector<std::string> left_out;
  // A selection has picked among its events, so a missing one says nothing about the program.
  bool filtered = false;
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
  std::string engine;  // the inference server that it is part of, such as "vllm"
  std::string role;    // in that, such as "engine core"
  std::map<std::string, std::string> labels;
  std::optional<RankInfo> rank;
  std::map<std::string, std::vector<std::uint32_t>> groups;  // name -> ranks in the job
  std::map<std::string, std::string> attachments;
  std::uint64_t buffer = 0;
  double window_s = 0;
  std::int64_t end_ns = 0;  // no event ends later
  Trigger trigger;
  CoverageInfo coverage;
  std::map<std::string, std::string> sources;  // name -> status
  std::map<std::uint32_t, std::string> threads;
  // No event starts earlier. 0 if the source cannot know before it has been read.
  std::int64_t begin_ns = 0;

  Period time() const { return {begin_ns, end_ns}; }
};

// Specialise it with `static void each(auto& value, auto&& field)`. A field with kIfSet is left out
// of JSON while it is empty or zero.
template <typename T>
struct Fields;
template <typename T>
concept Described = requires {
  sizeof(Fields<T>);
};
inline constexpr bool kIfSet = true;

template <>
struct Fields<Subject> {
  static void each(auto& value, auto&& field) {
    field("category", value.category);
    field("name", value.name);
    field("args", value.args);
    field("tid", value.tid);
    field("start_ns", value.start_ns);
    field("end_ns", value.end_ns);
    field("unfinished", value.unfinished);
    field("limit_ms", value.limit_ms);
  }
};

template <>
struct Fields<Trigger> {
  static void each(auto& value, auto&& field) {
    field("kind", value.kind);
    field("reason", value.reason);
    field("time_ns", value.time_ns);
    field("incident", value.incident);
    field("recovered", value.recovered);
    field("tid", value.tid, kIfSet);
    field("killed", value.killed, kIfSet);
    field("stopped", value.stopped, kIfSet);
    field("exception", value.exception, kIfSet);
    field("own_reason", value.own_reason, kIfSet);
    field("merged", value.merged);
    field("suppressed", value.suppressed);
    field("subject", value.subject, kIfSet);
  }
};

template <>
struct Fields<CoverageInfo> {
  static void each(auto& value, auto&& field) {
    field("held_s", value.held_s);
    field("lost", value.lost);
    field("before_window", value.before_window);
    field("buffer_for_window", value.buffer_for_window);
    field("overview_threshold_ms", value.overview_threshold_ms);
    field("threshold_raises", value.threshold_raises);
    field("names_moved_to_detail", value.names_moved_to_detail);
    field("left_out", value.left_out, kIfSet);
    field("filtered", value.filtered, kIfSet);
  }
};

template <>
struct Fields<RankInfo> {
  static void each(auto& value, auto&& field) {
    field("rank", value.rank);
    field("world_size", value.world_size);
    field("clock_offset_ns", value.clock_offset_ns);
    field("clock_error_ns", value.clock_error_ns);
  }
};

// These are the fields of a RecordingInfo that files and JSON lay out alike.
void each_plain_field(auto& info, auto&& field) {
  field("written_by", info.written_by);
  field("host", info.host);
  field("pid", info.pid);
  field("program", info.program);
  field("buffer", info.buffer);
  field("window_s", info.window_s);
  field("job", info.job);
  field("engine", info.engine, kIfSet);
  field("role", info.role, kIfSet);
  field("labels", info.labels, kIfSet);
  field("end_ns", info.end_ns);
  field("trigger", info.trigger);
  field("sources", info.sources);
}

// These add fields to the open object, for stats(), summaries and traces alike.
void add_fields(Json& json, const Subject& subject);
void add_fields(Json& json, const Trigger& trigger);
void add_fields(Json& json, const CoverageInfo& coverage);
void add_fields(Json& json, const RecordingInfo& info);

}  // namespace contprof
