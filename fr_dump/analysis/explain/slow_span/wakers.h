// Finds the thread that a wait was for. Nothing records who holds a lock or runs a future, so it
// is told from the samples: that thread was at work during the wait, and moved on as it ended.
#pragma once

#include <optional>

#include "fr_dump/analysis/explain/slow_span/examination.h"

namespace contprof::causes {

struct Waker {
  std::uint32_t tid = 0;
  bool takes_jobs = false;  // it is in a pool, or at other times waits for work
  double score = 0;
};

// The waits that make up most of a share, without the usual short ones.
Times long_waits(const Share& share);
// `for_result` also accepts a worker that goes on with its next job. `awaited` is a task's stack.
std::optional<Waker> find_waker(const Scene& scene, const Times& waits, std::uint32_t waiter,
                                bool for_result, const Stack* awaited = nullptr);

// On what a worker spent the wait.
enum class Served : std::uint8_t { kOwnJob, kProbablyOwnJob, kProbablyOthers, kOthers };
Served served_by(const Examination& found, std::uint32_t worker, const Times& waits);

}  // namespace contprof::causes
