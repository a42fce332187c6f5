// A RankLink carries what ranks tell each other through the job's store: incidents, expect_slow(),
// and the time.
//
// Nothing waits for the store. Incidents are numbered, and an id follows from the number, so ranks
// that fire at about the same time reach one id without asking, even if the network is cut.
//
// A host has one connection. The rank that holds a local address speaks to the store, and answers
// the others there. When it ends the address is free, and the next to ask takes its place.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <string>

#include "base/background.h"
#include "recorder/ring/control_block.h"
#include "triggers/job/store_poller.h"

namespace contprof {

class RankLink {
 public:
  explicit RankLink(ControlBlock& control_block) : control_block_(control_block) {}

  // Callers of these two take turns.
  void connect(const JobStore& store);
  void disconnect();

  // Sends the incident to all ranks, and gives it the id that they will use.
  void spread(PeerDumpRequest& incident);
  // Gives that a moment to get out, for a process that is about to end.
  void linger();
  void set_slow(bool is_slow);
  // The same for a moment, so it has to be said again and again.
  void note_slow();
  // "on", or "off: " and the reason.
  std::string status() const;

 private:
  class Member;
  enum class State : std::uint8_t { kUnused, kConnecting, kOn, kSilent };

  RankReport report();
  void hear(const JobNews& news);
  // These two need `mutex_`.
  std::uint64_t id_of(std::uint64_t number) const;
  void hear_incident(const RankIncident& incident, Ticks age);

  ControlBlock& control_block_;
  std::atomic<bool> is_slow_{false};
  std::atomic<bool> was_slow_{false};  // since the last report
  std::atomic<Ticks> slow_told_at_{-kNever};

  mutable std::mutex mutex_;  // never held across a call to the store
  State state_ = State::kUnused;
  std::uint32_t rank_ = 0;
  std::uint64_t nonce_ = 0;   // the same in all ranks
  std::uint64_t latest_ = 0;  // the number of the last incident, ours or heard of
  RankIncident unsent_;
  Ticks spread_at_ = -kNever;
  Ticks time_to_be_seen_ = 0;  // by every host, which takes longer in a large job

  BackgroundThread thread_;
};

}  // namespace contprof
