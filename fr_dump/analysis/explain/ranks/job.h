// The ranks of one job at one time, with their calls matched.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "dump/rank_status/digest.h"
#include "fr_dump/analysis/explain/common/explanation.h"

namespace contprof {

using RankDigests = std::map<std::uint32_t, RankDigest>;

// One rank's part in a party.
struct Seat {
  std::uint32_t rank = 0;
  const RankDigest* digest = nullptr;  // null if nothing trustworthy is known of it
  const Channel* channel = nullptr;    // null if it has made no call

  std::uint64_t entered() const { return channel != nullptr ? channel->entered() : 0; }
  const CollectiveRecord* call(std::uint64_t sequence) const {
    return channel != nullptr ? channel->find(sequence) : nullptr;
  }
  const CollectiveRecord* pending() const {
    return channel != nullptr ? channel->pending() : nullptr;
  }
};

// The ranks whose calls of equal number belong together: a group, or a sender and its receiver.
struct Party {
  enum class Kind : std::uint8_t { kGroup, kPair, kAnySender };

  std::string group;
  Kind kind = Kind::kGroup;
  bool is_from_plugin = false;
  bool knows_members = true;  // otherwise it has those that were seen
  std::vector<Seat> seats;
  bool is_numbered_alike = true;  // otherwise only who waits and who does not can be compared
};

// Those of torch come before those of the NCCL plugin.
std::vector<Party> parties_of(const RankDigests& ranks);

// A call whose end was not seen is still open if it needs a rank that has not entered it.
void reopen_unseen_calls(RankDigests& ranks);

// Each of these finds one sort of trouble.
std::vector<Finding> find_hangs(const RankDigests& ranks, const std::vector<Party>& parties,
                                const std::vector<std::uint32_t>& missing);
std::vector<Finding> find_stragglers(const std::vector<Party>& parties);

}  // namespace contprof
