// What ranks tell each other through the job's store: incidents, expect_slow(), and the time.
//
// Nothing waits for the store. Incidents are numbered, and an id follows from the number, so ranks
// that fire at about the same time reach one id without asking, even if the network is cut.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>

#include "recorder/background.h"
#include "recorder/ring/annex.h"
#include "triggers/clock_bounds.h"
#include "triggers/store_client.h"

namespace contprof {

struct JobStore {
  StoreAddress address;  // with no hosts if the job's store is of another kind
  std::string prefix;    // of our keys
  Placing placing{};
};

class RankLink {
 public:
  explicit RankLink(Annex& annex) : annex_(annex) {}

  // Callers of these two take turns.
  void connect(const JobStore& store);
  void disconnect();

  // Sends the incident to all ranks, and gives it the id that they will use.
  void spread(Invitation& incident);
  // Gives that a moment to get out, for a process that is about to end.
  void linger();
  void set_slow(bool is_slow);
  // "on", or "off: " and the reason.
  std::string status() const;

 private:
  struct Notice {
    std::uint64_t number = 0;
    std::int64_t trouble_ns = 0;  // how long it had lasted; negative unless a rule fired
    FixedText<24> kind{};
    FixedText<240> cause{};
  };
  class Poller;
  enum class State : std::uint8_t { kUnused, kConnecting, kOn, kSilent };

  // These three need `mutex_`.
  std::uint64_t id_of(std::uint64_t number) const;
  void hear(const Notice& notice);
  void note_silence();

  Annex& annex_;
  std::atomic<bool> is_slow_{false};
  std::atomic<bool> was_slow_{false};  // since the store was last told
  std::atomic<Ticks> slow_told_at_{-kNever};

  mutable std::mutex mutex_;  // never held across a call to the store
  State state_ = State::kUnused;
  std::uint32_t rank_ = 0;
  std::uint64_t nonce_ = 0;   // the same in all ranks
  std::uint64_t latest_ = 0;  // the number of the last incident, ours or heard of
  std::optional<Notice> unsent_;
  Ticks spread_at_ = -kNever;

  BackgroundThread thread_;
};

}  // namespace contprof
