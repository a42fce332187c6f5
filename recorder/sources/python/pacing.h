// The sampler works in rounds, and token buckets bound what those may spend.
#pragma once

#include <algorithm>

#include "base/clock.h"
#include "recorder/ring/layout.h"
#include "recorder/sources/python/interpreter_reader.h"

namespace contprof {

// A Round samples all threads once. What it sees stands for the time since the round before, unless
// that is too long ago.
struct Round {
  Ticks time = 0;
  Ticks period = 0;
  Gil gil;
  // Below the full rate, `period` is longer, and this round counts for several of the full rate's.
  std::uint32_t weight = 1;
  // The round before stands for the time until then too, which is so many periods more.
  Ticks held_until = 0;
  std::uint32_t held_periods = 0;
  std::uint32_t missed = 0;  // periods in which the sampler could not run

  bool is_long_after(Ticks earlier) const {
    return time - earlier > std::max(period * 5 / 2, ticks_from_ms(50));
  }
  // From when this round speaks for something that was last seen at `seen`.
  Ticks start_after(Ticks seen) const { return is_long_after(seen) ? time - period : seen; }
};

// An amount that may be spent, and that grows back at a steady rate up to a limit.
class TokenBucket {
 public:
  TokenBucket(double per_second, double most) : per_second_(per_second), most_(most), left_(most) {}

  // Bytes that take this share of the overview lane in one window. A quarter may go at once.
  static TokenBucket of_overview(const RingView& view, double share) {
    const double bytes =
        share * static_cast<double>(view.geometry().lanes[index_of(Lane::kOverview)].bytes());
    return {bytes / std::max(to_seconds(view.header().window), 1e-3), bytes / 4};
  }

  void grow(Ticks elapsed) { left_ = std::min(left_ + per_second_ * to_seconds(elapsed), most_); }
  void spend(std::size_t amount) { left_ = std::max(left_ - static_cast<double>(amount), -most_); }

  bool is_spent() const { return left_ <= 0; }
  bool is_low() const { return left_ <= most_ / 2; }
  Ticks time_to_earn(std::size_t amount) const {
    return ticks_from_seconds(static_cast<double>(amount) / per_second_);
  }

 private:
  double per_second_;
  double most_;
  double left_;
};

}  // namespace contprof
