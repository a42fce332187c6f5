// Findings about the ranks that others wait for.
#pragma once

#include <vector>

#include "fr_dump/analysis/explain/ranks/meeting.h"

namespace contprof {

// Ranks that never entered the meeting, and are at one line.
Finding blame_absent(const Meeting& meeting, const std::vector<const Seat*>& seats);
// Ranks that entered it only just before their dump.
Finding blame_latecomers(const Meeting& meeting, const std::vector<const Seat*>& seats);
// A rank that is dead or stopped. `meeting` is null if nobody waits for it yet.
Finding blame_gone(const RankDigest& rank, const Meeting* meeting);
Finding blame_unknown(const Meeting& meeting, const std::vector<std::uint32_t>& ranks);
Finding blame_nobody(const Meeting& meeting);
// Each meeting lacks a rank that waits in the next, and the last one that waits in the first.
Finding blame_cycle(const std::vector<const Meeting*>& cycle);

}  // namespace contprof
