// Subtracts what the peers spend from what the slow range did, and finds the code behind the rest.
#pragma once

#include <string>
#include <vector>

#include "fr_dump/analysis/explain/slow_span/ledger.h"

namespace contprof::causes {

// One cause, at one place.
struct Share {
  Blame blame;  // the weightiest
  double ms = 0;
  std::vector<Frame> path;  // the user's frames down to the guilty one
  Times times;              // in the slow range
  double contended_ms = 0;  // of `ms`, spent waiting for a CPU or the GIL as all work there does
};

// Largest first. They add up to no more than the difference of the ledgers.
// `has_guesses` if some of their ops are told from the stacks, and some not.
std::vector<Share> excess_of(const Ledger& slow, const Ledger& usual, bool has_guesses = false);

}  // namespace contprof::causes
