// These word the findings about the ranks that others wait for.
#pragma once

#include <vector>

#include "fr_dump/analysis/explain/ranks/pending_collective.h"

namespace contprof::explain {

// Ranks that never entered the collective, and are at one line.
Finding absent_finding(const PendingCollective& waited, const std::vector<const Member*>& members);
// Ranks that entered it only just before their dump.
Finding latecomers_finding(const PendingCollective& waited,
                           const std::vector<const Member*>& members);
// A rank that is dead or stopped. `collective` is null if nobody waits for it yet.
Finding gone_finding(const RankDigest& rank, const PendingCollective* waited);
Finding unknown_finding(const PendingCollective& waited, const std::vector<std::uint32_t>& ranks);
Finding all_entered_finding(const PendingCollective& waited);
// Each collective lacks a rank that waits in the next, and the last one that waits in the first.
Finding cycle_finding(const std::vector<const PendingCollective*>& cycle);

// The ranks, then the form of the verb that agrees with them.
std::string ranks_who(const std::vector<std::uint32_t>& ranks, std::string_view one,
                      std::string_view several);
// "load_batch, data.py:88".
std::string code_text(const CodeLine& at);
// "all_reduce of 4096 bytes of float32".
std::string signature_text(const Signature& what);
// "for 61 s it has been in load_batch, data.py:88".
std::string stuck_text(const RankDigest& rank);

}  // namespace contprof::explain
