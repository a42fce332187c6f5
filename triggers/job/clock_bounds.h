// ClockBounds tells how far rank 0's wall clock is from ours, from a value that rank 0 keeps
// rewriting in the store. Nobody answers anybody, so a rank's traffic does not grow with the job.
//
// A read that shows a beat came after that beat was sent, and before the next one was
// acknowledged. Each fact bounds the offset from one side, whatever the network's delays are. Reads
// are aimed at the moment at which a beat may be written, so the bounds close in.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <optional>

#include "recorder/ring/control_block.h"

namespace contprof {

// Rank 0 sends a beat at each multiple of this on its clock.
inline constexpr std::int64_t kBeatPeriodNs = 250'000'000;

struct Beat {
  struct Earlier {
    std::int64_t follows_ns;  // when the beat before that one was sent
    std::int64_t acknowledged_ns;
  };

  std::int64_t sent_ns = 0;
  std::array<Earlier, 8> earlier{};
};

class ClockBounds {
 public:
  // A read that was sent and answered at these times of ours.
  void add(std::int64_t asked_ns, std::int64_t answered_ns, const Beat& beat);
  // The offset is 0 if that is within the bounds, as it is on one host.
  std::optional<ClockOffset> estimate() const;
  // When to read, from `earliest_ns` on. `luck` is any random number.
  std::int64_t aim(std::int64_t earliest_ns, std::uint64_t luck) const;

 private:
  struct Read {
    std::int64_t asked_ns;
    std::int64_t beat_sent_ns;
  };

  void forget();

  std::optional<std::int64_t> low_;
  std::optional<std::int64_t> high_;
  std::int64_t as_of_ns_ = 0;
  std::deque<Read> unmatched_;
};

}  // namespace contprof
