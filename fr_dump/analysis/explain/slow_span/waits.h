// These follow each wait of a slow span into the thread, process or rank that it was for.
#pragma once

#include <optional>

#include "fr_dump/analysis/explain/common/explanation.h"
#include "fr_dump/analysis/explain/slow_span/span_analysis.h"
#include "fr_dump/model/job_clock.h"

namespace contprof::explain {

// The largest comes first. `found` is of that process.
std::vector<Finding> follow_waits(std::span<Recording> processes, Recording& process,
                                  const SpanAnalysis& analysis);

// A Link is one step of a chain of waits: what some thread was mostly doing.
struct Link {
  Recording* process = nullptr;
  SpanAnalysis analysis;
  std::string who;  // as the finding of the wait for it will name it
  // This finishes the wait's finding, once that points at this link's.
  std::function<void(const Finding& behind, Finding& wait)> describe;

  // It is the largest, if anything is known of it.
  const Contribution* contribution() const {
    const bool is_known = !analysis.contributions.empty() &&
                          analysis.contributions.front().blame.cause != Cause::kUnknown;
    return is_known ? analysis.contributions.data() : nullptr;
  }
};

// A Wait is a part of a thread's time, for which a Link is sought.
struct Wait {
  std::span<Recording> processes;
  const JobClock& clock;
  std::span<const Recording* const> trail;  // those that the chain has been through, this one too
  Recording& process;
  const SpanAnalysis& analysis;
  const Contribution& contribution;
  Finding& finding;

  // Whether it can lead there without going in a circle.
  bool can_lead_to(const Recording& other) const;
  // Add it to one of the process's times to get the other's.
  std::int64_t shift_to(const Recording& other) const {
    return clock.shift_of(process.info()).ns - clock.shift_of(other.info()).ns;
  }
};

// "rank 2", or "pid 4711".
std::string process_name(const Recording& process);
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
