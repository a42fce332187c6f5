// A PendingCollective is the first call of a communicator that some rank waits in. Its later calls
// only queue behind that one.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "fr_dump/analysis/explain/ranks/communicator.h"

namespace contprof::explain {

struct PendingCollective {
  const Communicator* comm = nullptr;
  std::uint64_t sequence = 0;
  const Member* longest = nullptr;  // the rank that has waited longest
  const CollectiveRecord* call = nullptr;
  std::vector<const Member*> waiting;
  std::vector<const Member*> absent;
  std::vector<std::uint32_t> unknown;
  bool is_long = false;     // too long to be a rank that is just about to arrive
  bool is_trouble = false;  // it has failed, or has lasted unusually long

  // "all_reduce #418 of group 0", "rank 1's recv #7 from rank 0 in group 0".
  std::string name() const;
  // The same for the call that these wait in, which may be a later one, or one of another kind.
  std::string name_for(const std::vector<const Member*>& members) const;
  // "ranks 0, 1 and 3 have waited in all_reduce #418 of group 0 for up to 61 s". Ranks that are in
  // different calls get a clause each.
  std::string wait_text() const;
  // With the verdict, the time and the collective filled in.
  Finding finding(Verdict verdict) const;
};

// A call that is open for less than `long_ms` is taken to be under way, and makes no collective.
// One from torch's dump has no length, and always makes one.
std::optional<PendingCollective> pending_in(const Communicator& comm, double long_ms,
                                            bool has_timed_out);

// Whether the rank has gone past the collective, and then what shows it.
std::optional<std::string> sign_of_skipping(const Member& member, const Signature& expected,
                                            const Communicator& comm);
// The same for the first of them, if all have.
std::optional<std::string> sign_of_skipping(const std::vector<const Member*>& members,
                                            const Signature& expected, const Communicator& comm);
// The first call of a communicator on which its ranks disagree. One that all have finished counts
// only if the communicator `is_stuck`.
std::optional<Finding> find_mismatch(const Communicator& comm, bool is_stuck);

std::vector<std::uint32_t> ranks_of(const std::vector<const Member*>& members);

}  // namespace contprof::explain
