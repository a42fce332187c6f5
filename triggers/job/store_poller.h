// A StorePoller is one host's side of the talk with the job's store. One of its ranks runs this for
// all of them.
#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <string>

#include "recorder/ring/control_block.h"
#include "triggers/job/clock_bounds.h"
#include "triggers/job/store_client.h"

namespace contprof {

struct JobStore {
  StoreAddress address;  // with no hosts if the job's store is of another kind
  std::string prefix;    // of our keys
  Placing placing{};
};

// An incident, as the store holds it.
struct RankIncident {
  std::uint64_t number = 0;     // 0 for none
  std::int64_t trouble_ns = 0;  // how long it had lasted; negative unless a rule fired
  FixedText<24> kind{};
  FixedText<240> cause{};
};

// What a rank has to tell the job.
struct RankReport {
  std::uint32_t rank = 0;
  std::uint32_t is_slow = 0;
  RankIncident unsent;
};

// What a host knows of the job.
struct JobNews {
  std::uint64_t nonce = 0;  // the same in all ranks; 0 until the store has answered
  std::uint32_t is_silent = 0;
  std::uint32_t has_offset = 0;
  ClockOffset offset{};
  Ticks period = 0;    // the longest time between two polls
  Ticks slow_for = 0;  // how much longer some rank counts as inside expect_slow()
  RankIncident latest{};
};

// How often a host polls, so that the store's load does not grow with the job.
Ticks poll_period(std::uint32_t hosts);
Ticks random_time_below(Ticks limit);

class StorePoller {
 public:
  // See StoreClient for `meanwhile`, which may call take() and news().
  StorePoller(const JobStore& store, Ticks first_poll, std::function<bool()> meanwhile);

  void take(const RankReport& report);
  JobNews news() const;

  Ticks due() const { return due_; }
  void poll();

 private:
  bool exchange();
  void note_beat(std::int64_t asked_ns, std::int64_t answered_ns, const std::string& bytes);
  Ticks next_poll();
  std::uint32_t hosts() const;
  bool has_rank_zero() const { return ranks_.contains(0); }

  std::string prefix_;
  std::uint32_t world_size_;
  StoreClient client_;
  std::set<std::uint32_t> ranks_;  // of this host
  JobNews news_;
  RankIncident unsent_;
  bool is_slow_ = false;  // since the store was last told

  Ticks due_;
  Ticks retry_ = 0;  // 0 while the store answers
  Ticks asking_since_ = kNever;
  Ticks slow_told_at_ = -kNever;
  Ticks slow_until_ = 0;
  std::uint64_t polls_ = 0;
  // What these keys held last.
  std::string incident_;
  std::string slow_;
  Beat beat_;
  ClockBounds bounds_;
};

}  // namespace contprof
