// A straggler is a rank that the others keep waiting for, though nothing is stuck.
#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <vector>

#include "fr_dump/analysis/explain/ranks/communicator.h"

namespace contprof::explain {

inline constexpr std::size_t kFewestLateCalls = 5;
inline constexpr double kLeastLatenessMs = 5;
inline constexpr double kLeastShare = 0.1;  // of the job's time
inline constexpr std::size_t kMostStragglers = 64;

struct SlowRank {
  Finding finding;
  double cost_ms = 0;  // to each of the others, in all of the time that was looked at
};

// This goes by the time that each rank's host spends in its calls.
std::vector<SlowRank> find_stragglers(const std::vector<Communicator>& comms);
// This goes by their kernels, and reads the recordings for them.
std::vector<SlowRank> find_slow_gpus(const std::vector<Communicator>& comms,
                                     std::span<Recording> recordings);

// A WaitTable has the waits of a communicator's ranks, in the calls that all of them have.
struct WaitTable {
  std::vector<const Member*> members;
  std::vector<std::vector<double>> ms;  // by seat, then call
  double pace_ms = 0;
  std::size_t calls = 0;
  std::uint64_t last = UINT64_MAX;  // the sequence of the last of them

  explicit WaitTable(const Communicator& comm);
  double ms_covered() const { return static_cast<double>(calls) * pace_ms; }
  // By seat, the share of the time that it waited in these calls.
  std::vector<double> shares(std::size_t begin, std::size_t end) const;
};

// One long pause must not count, so a rank's lateness has to show in stretch after stretch.
inline std::size_t stretches_for(std::size_t late_calls) {
  return std::clamp<std::size_t>(late_calls / 2, 4, 8);
}
// The usual share of a stretch for which the others wait, if that is large and steady enough.
std::optional<double> steady_share(const std::vector<double>& by_stretch);

}  // namespace contprof::explain
