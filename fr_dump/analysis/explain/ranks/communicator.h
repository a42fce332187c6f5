// A Communicator is the ranks whose calls of equal number belong together: a group, or a sender and
// its receiver.
#pragma once

#include <string>
#include <vector>

#include "dump/rank_status/digest.h"
#include "fr_dump/analysis/explain/common/explanation.h"

namespace contprof::explain {

// One rank's part in a communicator.
struct Member {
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

struct Communicator {
  enum class Kind : std::uint8_t { kGroup, kPair, kAnySender };

  std::string group;
  Kind kind = Kind::kGroup;
  bool is_from_plugin = false;
  bool knows_members = true;  // otherwise it has those that were seen
  std::vector<Member> members;
  bool is_numbered_alike = true;  // otherwise only who waits and who does not can be compared
};

// Those of torch come before those of the NCCL plugin.
std::vector<Communicator> communicators_of(const RankDigests& ranks);

// A call whose end was not seen is still open if it needs a rank that has not entered it.
void reopen_unseen_calls(RankDigests& ranks);

std::vector<Finding> find_hangs(const RankDigests& ranks, const std::vector<Communicator>& comms,
                                const std::vector<std::uint32_t>& missing);

}  // namespace contprof::explain
