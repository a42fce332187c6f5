// A Communicator follows the calls in flight on one communicator, and later on whichever takes its
// place.
//
// NCCL reports a channel long after it has stopped the call's own event, on another thread, and
// perhaps after the communicator is gone. So it is given tickets, never addresses. None is given
// twice, and one that has expired is ignored.
#pragma once

#include <array>
#include <cstdint>
#include <mutex>
#include <string>
#include <vector>

#include "recorder/ring/collective.h"
#include "recorder/sources/nccl/abi.h"

namespace contprof::nccl {

struct Membership {
  std::uint64_t hash = 0;  // the same on each rank
  int ranks = 0;
  int rank = 0;
};

class Communicator {
 public:
  using Ticket = std::uint64_t;  // never 0

  // 0 if this one is in use.
  Ticket open(const Membership& membership);
  void close(Ticket communicator);

  // These give 0 for a call that is not followed.
  Ticket begin(Ticket communicator, const CollectiveFields& fields);
  Ticket begin(Ticket communicator, const PointToPointFields& fields);
  // From a graph's first replay after an eager call, NCCL counts fewer kernels than the GPU has
  // run, and reports each as finished at once. So after a capture no end is known.
  void note_capture(Ticket communicator);
  // NCCL begins all the calls of one kernel, then stops all their events.
  void note_launched();
  void finish_channel(Ticket call);

 private:
  static constexpr std::size_t kMostInFlight = 2048;

  struct Call {
    OpenSpan span;
    std::uint64_t launch = 0;
    std::uint8_t channels_left = 0;
    bool is_open = false;
  };

  Ticket follow(CollectiveCall call, std::uint8_t channels);
  void declare_members();
  static void end(Call& call, bool failed = false);
  static void forget(Call& call);
  Call& at(Ticket ticket) { return calls_[ticket % kMostInFlight]; }

  std::mutex mutex_;
  Ticket owner_ = 0;
  Membership membership_;
  std::string group_;
  std::vector<std::uint32_t> ranks_;  // in the job too, if it is the whole job
  bool is_whole_job_ = false;
  bool has_captured_ = false;
  std::uint64_t declared_in_epoch_ = 0;
  // NCCL's own numbers count each function apart, so they would hide a mismatch of kinds.
  std::uint64_t collectives_ = 0;
  std::vector<std::array<std::uint64_t, 2>> receives_and_sends_;  // by peer
  std::uint64_t launch_ = 0;
  Ticket oldest_ = 1;  // no earlier call is open
  Ticket next_ = 1;
  std::array<Call, kMostInFlight> calls_;
};

}  // namespace contprof::nccl
