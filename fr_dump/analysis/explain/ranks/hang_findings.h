// These word the findings about the ranks that others wait for.
#pragma once

#include <vector>

#include "fr_dump/analysis/explain/ranks/pending_collective.h"

namespace contprof::explain {

inline constexpr std::string_view kSkippedAdvice =
    "look for a branch, an early exit or a caught exception that only some ranks take";

// An Absence is ranks that never entered a collective, and wait for nobody.
struct Absence {
  const PendingCollective* waited = nullptr;
  std::vector<const Member*> members;
};

// These ranks are all at one line, and either all or none of them have skipped their call.
Finding absent_finding(const std::vector<Absence>& absences);
// An Overtaken is a rank that still has a call open which another rank has finished.
struct Overtaken {
  const PendingCollective* waited = nullptr;
  const Member* member = nullptr;
  const Member* ahead = nullptr;
};
// There is one for each rank, in their order.
Finding stopped_gpus_finding(const std::vector<Overtaken>& ranks);
// Ranks that entered it only just before their dump.
Finding latecomers_finding(const PendingCollective& waited,
                           const std::vector<const Member*>& members);
// A rank that is dead or stopped. `collective` is null if nobody waits for it yet.
Finding gone_finding(const RankDigest& rank, const PendingCollective* waited);
// `has_dumps` says that some of them have one, which lacks calls that they must have made.
Finding unknown_finding(const PendingCollective& waited, const std::vector<std::uint32_t>& ranks,
                        bool has_dumps);
Finding all_entered_finding(const PendingCollective& waited);
// Each collective lacks a rank that waits in the next, and the last one that waits in the first.
Finding cycle_finding(const std::vector<const PendingCollective*>& cycle);

// The ranks, then the form of the verb that agrees with them.
std::string ranks_who(const std::vector<std::uint32_t>& ranks, std::string_view one,
                      std::string_view several);
// "rank 2 is pid 1002 on node2".
std::string process_text(const RankDigest& rank);
// "load_batch, data.py:88".
std::string code_text(const CodeLine& at);
// "all_reduce of 4096 bytes of float32".
std::string signature_text(const Signature& what);
// "for 61 s it has been in load_batch, data.py:88".
std::string stuck_text(const RankDigest& rank);

}  // namespace contprof::explain
