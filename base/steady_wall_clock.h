#pragma once

#include <cstdint>
#include <vector>

#include "base/clock.h"

namespace contprof {

// Turns ticks into nanoseconds since the epoch, for days on end. Unlike a series of WallClocks it
// keeps its answer for the past, so a range still encloses those that were converted before it.
// It keeps up with the wall clock by changing its rate from time to time.
class SteadyWallClock {
 public:
  explicit SteadyWallClock(const ClockSync& first);

  // `sync` is later than all that was converted. False if the wall clock has been stepped, by
  // too much to make up.
  bool follow(const ClockSync& sync);

  std::int64_t ns(Ticks ticks) const {
    const Piece& piece = ticks >= pieces_.back().begin ? pieces_.back() : piece_at(ticks);
    const Ticks offset = ticks - piece.begin;
    const auto correction = static_cast<Ticks>(static_cast<double>(offset) * piece.drift);
    return (piece.wall + offset + correction) * kTickNs;
  }

 private:
  struct Piece {
    Ticks begin;
    Ticks wall;  // at `begin`
    double drift;
  };

  const Piece& piece_at(Ticks ticks) const;
  void join_old_pieces();

  std::vector<Piece> pieces_;
  ClockSync last_change_;
  std::int64_t making_up_ns_ = 0;  // the error that the current rate is meant to remove
};

}  // namespace contprof
