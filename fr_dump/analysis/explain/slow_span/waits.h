// These follow each wait of a slow span into the thread, process or rank that it was for.
#pragma once

#include <optional>

#include "fr_dump/analysis/explain/common/explanation.h"
#include "fr_dump/analysis/explain/common/failures.h"
#include "fr_dump/analysis/explain/common/wait_graph.h"
#include "fr_dump/analysis/explain/slow_span/span_analysis.h"
#include "fr_dump/model/job_clock.h"

namespace contprof::explain {

// The largest comes first. `found` is of that process.
std::vector<Finding> follow_waits(std::span<Recording> processes, Recording& process,
                                  const SpanAnalysis& analysis);

// What the thread did since it came to the function that it was in at `end_ns`, and what that rests
// on. It is nothing if the thread had not been there for long.
std::optional<Finding> explain_stay(std::span<Recording> processes, Recording& process,
                                    std::uint32_t tid, std::int64_t end_ns);

// A Link is one step of a chain of waits: what some thread was mostly doing.
struct Link {
  Recording* process = nullptr;
  SpanAnalysis analysis;
  std::string who;  // as the finding of the wait for it will name it
  // This finishes the wait's finding, once that points at this link's.
  std::function<void(const Finding& behind, Finding& wait)> describe;
  bool is_inferred = false;
  // It ends the chain with this, at something that is dead, stopped or not recorded.
  std::optional<Finding> end{};
  // It leads back to this thread, which the chain has been through.
  std::optional<WaitNode> back_to{};

  // It is the largest, if anything is known of it.
  const Contribution* contribution() const {
    const bool is_known = !analysis.contributions.empty() &&
                          analysis.contributions.front().blame.cause != Cause::kUnknown;
    return is_known ? analysis.contributions.data() : nullptr;
  }
};

// WaitInputs are what all the waits of one range share.
struct WaitInputs {
  std::span<Recording> processes;
  JobClock clock;
  Recording& process;
  const SpanAnalysis& root;
  mutable std::optional<std::vector<Failure>> known_failures{};

  const std::vector<Failure>& failures() const;
  // Whether the range was still open when the recording ended.
  bool is_hang() const { return (root.subject.slow.flags & kUnfinished) != 0; }
};

// A Wait is a part of a thread's time, for which a Link is sought.
struct Wait {
  const WaitInputs& inputs;
  std::span<const WaitNode> trail;  // the threads that the chain has been through, this one last
  Recording& process;
  const SpanAnalysis& analysis;
  const Contribution& contribution;
  Finding& finding;

  // Whether it is a process that the chain has not been through.
  bool can_lead_to(const Recording& other) const;
  // The threads of that process which the chain has been through.
  std::vector<std::uint32_t> trail_in(const Recording& other) const;
  WaitNode node_of(const Recording& other, std::uint32_t tid) const;
  // Add it to one of the process's times to get the other's.
  std::int64_t shift_to(const Recording& other) const {
    return inputs.clock.shift_of(process.info()).ns - inputs.clock.shift_of(other.info()).ns;
  }
  Awaits awaits() const {
    return contribution.blame.at != nullptr ? contribution.blame.at->awaits : Awaits::kUnknown;
  }
};

// The capture says which thread has the lock, or is joined.
std::optional<Link> link_to_holder(const Wait& wait);
// The capture says which process has the other end, or is waited for.
std::optional<Link> link_to_other_end(const Wait& wait);
// Something died or was stopped, and little or nothing has been healthy since.
std::optional<Link> link_to_dead_or_stopped(const Wait& wait);
// Nothing says what a long wait is for, but some thread is stuck where it seldom is.
std::optional<Link> link_to_suspect(const Wait& wait);
// Lists such threads, but for those that the chain has been through.
void add_stuck_threads(const Wait& wait);

// The wait is in a collective. This also adds to its finding what the calls alone tell.
std::optional<Link> link_to_late_rank(const Wait& wait);

// Finds the thread that a wait was for. Nothing records who holds a lock or runs a future, so it
// is told from the samples: that thread was at work during the wait, and moved on as it ended.
struct Waker {
  std::uint32_t tid = 0;
  bool takes_jobs = false;  // it is in a pool, or at other times waits for work
  double score = 0;
};

// The waits that make up most of a contribution, without the usual short ones.
IntervalSet long_waits(const Contribution& contribution);
// `for_result` also accepts a worker that goes on with its next job. `awaited` is a task's stack.
std::optional<Waker> find_waker(const WindowData& window, const IntervalSet& waits,
                                std::uint32_t waiter, bool for_result,
                                const Stack* awaited = nullptr);

// On what a worker spent the wait.
enum class Served : std::uint8_t { kOwnJob, kProbablyOwnJob, kProbablyOthers, kOthers };
Served served_by(const SpanAnalysis& analysis, std::uint32_t worker, const IntervalSet& waits);

}  // namespace contprof::explain
