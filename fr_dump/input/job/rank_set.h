// A RankSet is the ranks of one job at the time of one trouble, with a digest of each.
#pragma once

#include "dump/rank_status/digest.h"

namespace contprof {

// A RankInput is a dump or a log line of one rank.
struct RankInput {
  std::string file;
  bool is_log = false;
  RankDigest head;  // as from digest_of_header()
  std::function<RankDigest()> read;
};

// An Origin is where a rank's digest came from.
struct Origin {
  std::uint32_t rank = 0;
  std::string file;
  std::string incident;
};

using RankDigests = std::map<std::uint32_t, RankDigest>;

struct RankSet {
  RankDigests digests;
  std::string incident;
  std::uint32_t world_size = 0;
  std::vector<Origin> used;  // by rank
  std::vector<std::uint32_t> missing_ranks;
  std::vector<std::string> notes;  // on what was used and left out
};

// Takes the newest trouble, and one input of it for each rank. Reads as few as it can.
RankSet choose_ranks(const std::vector<RankInput>& inputs);

// Whether, going by their calls and times, two ranks' digests can be of the same hang.
bool are_of_one_moment(const RankDigest& a, const RankDigest& b);

}  // namespace contprof
