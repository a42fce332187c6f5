// The ring's clock counts monotonic ticks of nominally 16 ns. Readers correct its rate from
// ClockSync pairs, so a few parts per million of calibration error do no harm.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <vector>

namespace contprof {

using Ticks = std::int64_t;

inline constexpr std::int64_t kTickNs = 16;
inline constexpr Ticks kTicksPerSecond = 1'000'000'000 / kTickNs;
// Later than any reading, yet safe to add to one.
inline constexpr Ticks kNever = std::numeric_limits<Ticks>::max() / 4;

constexpr Ticks ticks_from_seconds(double seconds) {
  const double ticks = seconds * kTicksPerSecond;
  return ticks < static_cast<double>(kNever) ? static_cast<Ticks>(ticks) : kNever;
}
constexpr Ticks ticks_from_ms(double ms) { return ticks_from_seconds(ms / 1e3); }
constexpr double to_seconds(Ticks ticks) { return static_cast<double>(ticks) / kTicksPerSecond; }

// One instant on three clocks.
struct ClockSync {
  Ticks ticks = 0;
  std::int64_t monotonic_ns = 0;
  std::int64_t wall_ns = 0;
};

// Chooses the clock's source. Only the first call in a process has an effect, and it must
// come before any reading that is kept. The cycle counter is used only if the kernel uses it.
void init_clock(bool allow_cycle_counter);
ClockSync sync_clocks();
std::int64_t monotonic_ns();
std::int64_t wall_now_ns();

namespace detail {
// Ticks per cycle as a 0.64 fixed-point number, or 0 to use CLOCK_MONOTONIC.
inline std::uint64_t ticks_per_cycle = 0;
}  // namespace detail

// The clock of any process of this machine, given its rate.
inline Ticks now_at_rate([[maybe_unused]] std::uint64_t ticks_per_cycle) {
#if defined(__x86_64__)
  if (ticks_per_cycle != 0) [[likely]] {
    return static_cast<Ticks>((__uint128_t{__builtin_ia32_rdtsc()} * ticks_per_cycle) >> 64);
  }
#endif
  return monotonic_ns() / kTickNs;
}

inline Ticks now() { return now_at_rate(detail::ticks_per_cycle); }

// Turns ticks into nanoseconds since the epoch. The rate comes from the monotonic clock, so
// a stepped wall clock shifts a recording but never stretches it.
class WallClock {
 public:
  WallClock(const ClockSync& first, const ClockSync& latest, bool cycle_counter);

  std::int64_t ns(Ticks ticks) const {
    const Ticks offset = ticks - anchor_;
    const auto correction = static_cast<Ticks>(static_cast<double>(offset) * drift_);
    return (anchor_wall_ + offset + correction) * kTickNs;
  }

 private:
  Ticks anchor_;
  Ticks anchor_wall_;
  double drift_ = 0;
};

// 73 years. A damaged ring can hold any time, but sums of these still fit in nanoseconds.
inline constexpr Ticks kReach = Ticks{1} << 57;

constexpr Ticks within_reach(Ticks time) { return std::clamp(time, -kReach, kReach); }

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
