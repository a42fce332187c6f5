// An Explanation is what `fr-dump --explain` says. Each Explainer takes the same Question, and may
// answer it with one.
#pragma once

#include <stdexcept>

#include "fr_dump/input/job/rank_set.h"
#include "fr_dump/model/recording.h"

namespace contprof::explain {

// docs/explain.md lists these.
enum class Cause : std::uint8_t {
  kGc,
  kGil,
  kBlocked,
  kPython,
  kOp,
  kCompile,
  kCpuStarved,
  kDataLoader,
  kEventLoop,
  kQueue,
  kGpu,
  kGpuSync,
  kCollective,
  kGpuError,
  kCrash,
  kKilled,
  kStopped,
  kDeadlock,
  kMemory,
  kSlowdown,
  kNonfinite,
  kPrefill,
  kPreempted,
  kUnknown,
};

inline constexpr std::array<std::string_view, 24> kCauseNames{
    "gc",          "gil",         "blocked",    "python",  "op",        "compile",
    "cpu_starved", "data_loader", "event_loop", "queue",   "gpu",       "gpu_sync",
    "collective",  "gpu_error",   "crash",      "killed",  "stopped",   "deadlock",
    "memory",      "slowdown",    "nonfinite",  "prefill", "preempted", "unknown"};

// docs/explain.md lists these.
enum class Verdict : std::uint8_t {
  kUnexplained,
  kHealthy,
  kSlow,
  kStraggler,
  kSkipped,
  kLate,
  kMismatch,
  kCycle,
  kDead,
  kStopped,
  kNoDump,
  kAllEntered,
  kGpuError,
  kCrash,
  kKilled,
  kDeadlock,
  kMemory,
  kSlowdown,
  kNonfinite,
};
inline constexpr std::array<std::string_view, 19> kVerdictNames{
    "unexplained", "healthy",  "slow",    "straggler", "skipped",     "late",      "mismatch",
    "cycle",       "dead",     "stopped", "no_dump",   "all_entered", "gpu_error", "crash",
    "killed",      "deadlock", "memory",  "slowdown",  "nonfinite"};

struct CollectiveName {
  std::string group;
  std::uint64_t sequence = 0;
  std::string kind;
};

struct Finding {
  Cause cause = Cause::kCollective;
  Verdict verdict = Verdict::kSlow;
  double ms = 0;
  double bytes = 0;  // of memory, where that is told of
  std::optional<CodeLine> where;
  std::vector<CodeLine> callers;  // of `where`, in the user's code, innermost first
  std::optional<CodeLine> via;    // where the slow span waited, if `where` is in another thread
  std::string op;                 // the op or kernel, if one is to blame
  std::optional<Cause> behind;    // the cause there, if `where` was reached through a wait
  std::string summary;
  std::vector<std::string> evidence;
  std::string advice;                 // one sentence, empty for none
  std::optional<std::uint32_t> rank;  // at fault, if one can be named
  std::vector<std::uint32_t> ranks;   // all that the summary is about
  std::optional<CollectiveName> collective;
};

// A Comparison is the range whose time is explained, and the healthy ones that it was set against.
struct Comparison {
  Subject subject;
  std::string args;  // the subject's, as an Event has them
  double ms = 0;     // its length, or the time of the GPU work that it launched if that is more
  std::size_t process = 0;  // an index into the question's recordings
  double usual_ms = 0;      // the baseline's median; 0 without one
  std::size_t baseline_count = 0;
  std::vector<ThreadPeriod> baseline;  // those that were looked into
};

// Usual is where the time of the usual step or request goes.
struct Usual {
  std::string name;
  double ms = 0;
  std::size_t count = 0;  // of those that were looked into
  std::vector<Finding> parts;
  std::vector<std::string> recommendations;
  bool is_shown = false;  // whether the text has the parts, as the JSON always does
};

// A LifePhase is what a request was at, in an inference server, for part of the explained time.
struct LifePhase {
  std::string_view name;
  Period time;  // on the clock of the comparison's process
};

// Of several answers, the one with the highest priority leads, and then the one with most weight.
enum class Priority : std::uint8_t {
  kNothing,
  kHealthy,
  kSlow,
  kFault,      // whatever else is slow comes of it
  kRequested,  // the user named the subject
};

struct Explanation {
  Verdict verdict = Verdict::kUnexplained;  // the first finding's, or why there is none
  std::string summary;
  std::vector<Finding> findings;  // the most telling first
  std::optional<Comparison> comparison;
  std::vector<LifePhase> life;
  Usual usual;
  std::string incident;
  std::vector<std::string> notes;  // on what was used and left out
  RankSet ranks;                   // without their digests

  Priority priority = Priority::kNothing;
  double weight = 0;
  bool has_earlier = false;         // it builds on the answer before it, and takes its place
  std::vector<std::string> asides;  // the notes that it adds if another answer leads

  // Whether its findings are shares of the comparison's extra time.
  bool divides_time() const {
    return comparison && (verdict == Verdict::kSlow || verdict == Verdict::kSlowdown);
  }

  // Takes the verdict and the summary from the first finding.
  void lead_with(std::vector<Finding> found, Priority rank) {
    findings = std::move(found);
    verdict = findings.front().verdict;
    summary = findings.front().summary;
    priority = rank;
  }
};

struct Question {
  const RankSet& ranks;                    // empty outside a distributed job
  std::span<Recording> recordings;         // none if there are only logs
  std::string request;                     // the id of the span to explain, if the user gave one
  std::span<const Explanation> earlier{};  // the answers so far
};

struct NoSuchRequest : std::runtime_error {
  using std::runtime_error::runtime_error;
};

using Explainer = std::optional<Explanation> (*)(const Question& question);

// This says which rank holds up the others, from their digests alone.
std::optional<Explanation> explain_job(const Question& question);
// This follows the wait of the rank that holds up the others, if its dump is at hand.
std::optional<Explanation> explain_stuck_rank(const Question& question);
// This says what died first, of what, and what led up to it.
std::optional<Explanation> explain_death(const Question& question);
// This says what has taken the memory of a process that lives, if it is near its limit or growing.
std::optional<Explanation> explain_memory(const Question& question);
// This says which counter is no longer finite, since when, and what led up to it.
std::optional<Explanation> explain_nonfinite(const Question& question);
// This says since when steps or requests are lastingly slower, by how much, and what differs.
std::optional<Explanation> explain_slowdown(const Question& question);
// This says what the main thread waits for, if it hangs outside any span or step.
std::optional<Explanation> explain_stuck_process(const Question& question);
// This says where a range's time went, beyond that of healthy ones like it. It is the span with the
// request's id, or else the one that triggered, or else the slowest. Throws NoSuchRequest.
std::optional<Explanation> explain_slow_span(const Question& question);
// This divides that range anew, if it is a request's wait in an inference server or an engine's
// step.
std::optional<Explanation> explain_request(const Question& question);

// This sets Explanation::usual, unless that is of a fault.
void add_usual(std::span<Recording> recordings, Explanation& explanation);

}  // namespace contprof::explain
