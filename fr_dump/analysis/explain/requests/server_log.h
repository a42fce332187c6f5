// A ServerLog is what the processes of an inference server did: each engine's steps, with their
// batches, and what became of one request. All its times are on the clock of one process.
#pragma once

#include <map>

#include "fr_dump/model/interval_set.h"
#include "fr_dump/model/recording.h"

namespace contprof::explain {

enum class Phase : std::uint8_t {
  kProxy,
  kTokenise,
  kSent,  // to the engine, which takes it between two steps
  kGrammar,
  kRemoteKv,
  kQueued,
  kPrefill,
  kDecode,
  kPreempted,
  kRecompute,
  kPaused,
  kSending,
  kUnknown,
};
inline constexpr std::array<std::string_view, 13> kPhaseNames{
    "proxy",  "tokenise",  "sent",      "grammar", "remote_kv", "queued", "prefill",
    "decode", "preempted", "recompute", "paused",  "sending",   "unknown"};

// This is why the scheduler left requests waiting.
enum class Limit : std::uint8_t { kNone, kSequences, kTokens, kKvCache, kOther };

struct Batch {
  double size = 0;
  double tokens = 0;
  double prefills = 0;
  double prefill_length = 0;  // these two are of the longest
  std::string prefill_id;
  Limit limit = Limit::kNone;
  double waiting = 0;
  double running = 0;
  double most_running = 0;
  double kv_usage = 0;
};

struct EngineStep {
  Period time;
  std::uint32_t tid = 0;
  bool is_unfinished = false;
  std::int64_t launched = 0;  // these are batches' numbers, or 0
  std::int64_t awaited = 0;
};

// A Work is a span whose thread can be looked into.
struct Work {
  Recording* process = nullptr;
  std::uint32_t tid = 0;
  Period time;
  std::string id;
};

struct PhaseChange {
  std::int64_t time_ns = 0;
  Phase phase = Phase::kSent;
};

struct EngineLog {
  Recording* process = nullptr;
  IntervalMap<EngineStep> steps;
  std::map<std::int64_t, Batch> batches;
  std::vector<PhaseChange> changes;  // the request's, in order
  std::vector<Work> grammars;        // in the time of interest, of any request
  IntervalSet pauses;

  // An empty one if it is not known.
  const Batch& batch(std::int64_t number) const;
};

// In its engine, vLLM adds a dash and eight digits to the id that the client sees.
std::string_view without_suffix(std::string_view engine_id);

// A RequestKey tells a request's events in an engine.
struct RequestKey {
  std::string id;
  std::string engine_id;  // empty if it is not known

  bool matches(std::string_view other) const;
};

struct ServerLog {
  std::vector<EngineLog> engines;
  std::vector<Recording*> workers;                  // those that are not also engines
  std::vector<Work> tokenisings;                    // in the time of interest
  std::map<const Recording*, std::int64_t> shifts;  // add one to a time here to get that process's
};

ServerLog read_server_log(std::span<Recording> processes, const Recording& own, Period time,
                          const RequestKey& request);

}  // namespace contprof::explain
