// A Follower reads one lane from the moment it is made. Each event written from then on is
// delivered once, or else counted as missed. Writers know nothing of it, so they never wait for it.
#pragma once

#include <cstdint>
#include <functional>
#include <mutex>
#include <vector>

#include "base/clock.h"
#include "recorder/ring/chunk_reader.h"

namespace contprof {

class Follower {
 public:
  using Visitor = std::function<void(const Event&)>;

  Follower(const RingView& view, Lane lane)
      : view_(view), lane_(lane), next_(written_by_slot(view, lane)) {}

  // Delivers what is new, and ended by `until`, which has just passed. One thread calls this.
  void read(Ticks until, const SteadyWallClock& clock, const Visitor& visit);
  // Gives up on what has been overwritten. For another thread, while `visit` is stuck.
  void skip_overwritten();
  // How many were missed since the last call.
  std::uint64_t take_missed();

 private:
  std::vector<ListedChunk> list_unread(std::vector<std::uint64_t>& written);
  void skip_to(std::uint32_t slot, std::uint64_t ordinal);
  std::uint32_t claim(const ListedChunk& chunk);
  void give_back(const ListedChunk& chunk, std::uint32_t first_unread);

  RingView view_;
  Lane lane_;
  std::string bytes_;

  std::mutex mutex_;                 // guards the two below, and is never held during `visit`
  std::vector<std::uint64_t> next_;  // by slot, the first ordinal not delivered or missed yet
  std::uint64_t missed_ = 0;
};

}  // namespace contprof
