// A TimeBreakdown divides a thread's time among causes. Each instant is attributed once.
#pragma once

#include <map>
#include <tuple>
#include <vector>

#include "fr_dump/analysis/explain/common/explanation.h"
#include "fr_dump/analysis/explain/slow_span/sample_reading.h"
#include "fr_dump/analysis/explain/slow_span/span_index.h"
#include "fr_dump/analysis/explain/slow_span/window_data.h"

namespace contprof::explain {

struct Blame {
  Cause cause = Cause::kUnknown;
  const Stack* at = nullptr;   // the culprit
  std::uint32_t tid = 0;       // the culprit's thread, if it is another
  const Stack* via = nullptr;  // where the thread waited for that culprit
  const Label* label = nullptr;
  bool is_await = false;
  bool is_stop = false;  // no thread of the process ran

  auto key() const { return std::tie(cause, at, tid, via, label, is_await, is_stop); }
  bool operator<(const Blame& other) const { return key() < other.key(); }
};

inline Cause cause_of_kernel(const Label& kernel) {
  return kernel.name.find("nccl") != std::string_view::npos ? Cause::kCollective : Cause::kGpu;
}

struct Bucket {
  double ms = 0;
  IntervalSet times;
  std::size_t order = 0;  // of opening, which unlike addresses is the same in every run
};

using TimeBreakdown = std::map<Blame, Bucket>;

// Adds the time of `range`, as its thread or its task spent it, times `weight`.
void attribute(const WindowData& window, const Range& range, double weight,
               TimeBreakdown& breakdown);

// One cause, at one place.
struct Contribution {
  Blame blame;  // the weightiest
  double ms = 0;
  std::vector<Frame> path;  // the user's frames down to the one at fault
  IntervalSet times;        // in the slow range
  double contended_ms = 0;  // of `ms`, spent waiting for a CPU or the GIL as all work there does
};

// Subtracts what the baseline spends from what the slow range did, and finds the code behind the
// rest. Largest first. They add up to no more than the difference of the breakdowns.
// `has_guesses` if some of their ops are told from the stacks, and some not. `contention` stands
// in for that of `usual`, where that has no work.
std::vector<Contribution> excess_of(const TimeBreakdown& slow, const TimeBreakdown& usual,
                                    bool has_guesses = false, double contention = 0);
// All of a breakdown, by cause and by the deepest lines that have a good part of it. Largest first.
std::vector<Contribution> shares_of(const TimeBreakdown& breakdown);
// How long its work waited for a CPU or the GIL, for each millisecond that it ran.
double contention_in(const TimeBreakdown& breakdown);

}  // namespace contprof::explain
