// These record collective and point-to-point calls, whichever library reports them.
#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <string_view>

#include "recorder/ring/group_table.h"
#include "recorder/ring/notice_queue.h"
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
  // How many calls the group had made unseen, by its library's count. That may include sends
  // and receives, so only ranks that agree on this are sure to agree on `sequence`.
  std::uint64_t counted_from = 0;
};

// A call whose end will be known only if the program waits for it.
struct ParkedCollective {
  std::uint64_t epoch = 0;
  GroupRef cell;
  Ticks start = 0;
  std::uint32_t tid = 0;
};

// These take no lock and allocate nothing. A call may end on any thread.
OpenSpan begin_collective(const CollectiveCall& call);
void end_collective(const OpenSpan& open, bool failed = false);
// Nobody will say when it completes. It ends here, with completion=unknown.
void end_collective_unseen(const OpenSpan& open);
// It was refused, and never took place.
void cancel_collective(const OpenSpan& open);
// While parked it is listed with completion=unknown, and is not open, so it cannot look hung.
ParkedCollective park_collective(const OpenSpan& open);
OpenSpan resume_collective(const CollectiveCall& call, const ParkedCollective& parked);

// Ends it as failed by a timeout or a lost peer, then waits for the listener, which dumps.
void end_collective_in_timeout(const OpenSpan& open, std::string_view error);
inline std::atomic<void (*)(const Activity& call, std::string_view error)> timeout_listener{};

// Optional: a group's first call adds it too, without its members.
void declare_group(std::string_view name, std::span<const std::uint32_t> ranks,
                   std::uint64_t counted_from = 0);
// It has been destroyed, and may give way to another.
void retire_group(std::string_view name);

// To and from an event's arguments, which have all but the kind and the sequence.
void add_collective_args(ArgsBuilder& args, const CollectiveCall& call, Outcome outcome);
CollectiveCall parse_collective_args(std::string_view args);

}  // namespace contprof
