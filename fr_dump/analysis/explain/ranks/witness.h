// A dump or a log line of one rank, and the choice of those that tell of the same trouble.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "fr_dump/analysis/explain/ranks/job.h"

namespace contprof {

struct Witness {
  std::string file;
  bool is_log = false;
  RankDigest head;  // as from digest_of_header()
  std::function<RankDigest()> read;
};

struct Testimony {
  RankDigests ranks;
  Explanation basis;  // with no verdict yet
};

// Takes the newest trouble, and one witness of it for each rank. Reads as few as it can.
Testimony choose_witnesses(const std::vector<Witness>& witnesses);

// Whether, going by their calls and times, two ranks' digests can be of the same hang.
bool are_of_one_moment(const RankDigest& a, const RankDigest& b);

}  // namespace contprof
