// Collective and point-to-point calls, whichever library reports them.
#pragma once

#include <cstdint>
#include <string_view>

#include "recorder/ring/span.h"

namespace contprof {

struct CollectiveCall {
  std::string_view group;    // the same on each of its ranks
  std::string_view kind;     // "all_reduce", "send"
  std::string_view backend;  // "nccl", "gloo"
  // From 1. A group's collectives count together; sends and receives count apart, by peer.
  std::uint64_t sequence = 0;
  std::uint64_t bytes = 0;  // of this rank's input
  std::string_view dtype;   // "float32"
  std::int64_t peer = -1;   // for a send or receive, the other's rank in the job
};

// These take no lock and allocate nothing. A call may end on any thread.
OpenSpan begin_collective(const CollectiveCall& call);
void end_collective(const OpenSpan& open, bool failed = false);

}  // namespace contprof
