#include "base/clock.h"

#include <chrono>
#include <cmath>
#include <cstdlib>
#include <ctime>
#include <mutex>
#include <thread>

#include "base/file.h"

namespace contprof {
namespace {

std::int64_t read_ns(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

struct Pair {
  std::int64_t ours;
  std::int64_t theirs;
};

// Reads `theirs` between two readings of `ours`, and keeps the try that was least disturbed.
template <typename Ours>
Pair bracket(Ours ours, clockid_t theirs) {
  Pair best{};
  std::int64_t narrowest = std::numeric_limits<std::int64_t>::max();
  for (int attempt = 0; attempt < 8; ++attempt) {
    const std::int64_t before = ours();
    const std::int64_t ns = read_ns(theirs);
    const std::int64_t width = ours() - before;
    if (width < narrowest) {
      narrowest = width;
      best = {before + width / 2, ns};
    }
  }
  return best;
}

std::uint64_t calibrate_cycle_counter() {
#if defined(__x86_64__)
  // The kernel has checked that the counter is steady and agrees across cores.
  if (read_small_file("/sys/devices/system/clocksource/clocksource0/current_clocksource") ==
      "tsc\n") {
    const auto cycles = [] { return static_cast<std::int64_t>(__builtin_ia32_rdtsc()); };
    const Pair first = bracket(cycles, CLOCK_MONOTONIC);
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    const Pair second = bracket(cycles, CLOCK_MONOTONIC);
    const double ratio = static_cast<double>(second.theirs - first.theirs) / kTickNs /
                         static_cast<double>(second.ours - first.ours);
    if (ratio > 0 && ratio < 1) return static_cast<std::uint64_t>(std::ldexp(ratio, 64));
  }
#endif
  return 0;
}

constexpr std::int64_t kToleratedErrorNs = 50'000;
constexpr std::int64_t kSmallestStepNs = 500'000'000;
constexpr Ticks kShortestPiece = kTicksPerSecond / 2;
constexpr double kMakeUpWithinNs = 30e9;
constexpr double kLargestCorrection = 5e-4;
constexpr double kLargestSlew = 0.1;
constexpr std::size_t kMaxPieces = 1024;

}  // namespace

void init_clock(bool allow_cycle_counter) {
  static std::once_flag once;
  std::call_once(once, [&] {
    if (allow_cycle_counter) detail::ticks_per_cycle = calibrate_cycle_counter();
  });
}

std::int64_t monotonic_ns() { return read_ns(CLOCK_MONOTONIC); }
std::int64_t wall_now_ns() { return read_ns(CLOCK_REALTIME); }

ClockSync sync_clocks() {
  const Pair ring = bracket(now, CLOCK_MONOTONIC);
  const Pair wall = bracket(monotonic_ns, CLOCK_REALTIME);
  return {ring.ours, ring.theirs, wall.theirs + (ring.theirs - wall.ours)};
}

WallClock::WallClock(const ClockSync& first, const ClockSync& latest, bool cycle_counter)
    : anchor_(within_reach(latest.ticks)), anchor_wall_(within_reach(latest.wall_ns / kTickNs)) {
  constexpr Ticks kShortestBaseline = kTicksPerSecond / 10;
  // More than this is a suspended machine, not a calibration error.
  constexpr double kLargestDrift = 1e-3;
  const Ticks baseline = anchor_ - within_reach(first.ticks);
  if (!cycle_counter || baseline < kShortestBaseline) return;
  const auto real_ns =
      static_cast<double>(latest.monotonic_ns) - static_cast<double>(first.monotonic_ns);
  const double drift = real_ns / kTickNs / static_cast<double>(baseline) - 1;
  if (std::abs(drift) < kLargestDrift) drift_ = drift;
}

SteadyWallClock::SteadyWallClock(const ClockSync& first)
    : pieces_{{first.ticks, first.wall_ns / kTickNs, 0}}, last_change_(first) {}

bool SteadyWallClock::follow(const ClockSync& sync) {
  const std::int64_t error_ns = sync.wall_ns - ns(sync.ticks);
  if (std::abs(error_ns) >= kSmallestStepNs) return false;
  const bool is_off = std::abs(error_ns) > kToleratedErrorNs;
  const bool has_made_up = making_up_ns_ != 0 && (making_up_ns_ < 0) != (error_ns < 0);
  const Ticks elapsed = sync.ticks - last_change_.ticks;
  if ((!is_off && !has_made_up) || elapsed < kShortestPiece) return true;

  making_up_ns_ = is_off ? error_ns : 0;
  const auto real_ns = static_cast<double>(sync.monotonic_ns - last_change_.monotonic_ns);
  const double drift = real_ns / kTickNs / static_cast<double>(elapsed) - 1;
  const double correction = static_cast<double>(making_up_ns_) / kMakeUpWithinNs;
  pieces_.push_back({sync.ticks, ns(sync.ticks) / kTickNs,
                     std::clamp(drift, -kLargestSlew, kLargestSlew) +
                         std::clamp(correction, -kLargestCorrection, kLargestCorrection)});
  last_change_ = sync;
  if (pieces_.size() == kMaxPieces) join_old_pieces();
  return true;
}

const SteadyWallClock::Piece& SteadyWallClock::piece_at(Ticks ticks) const {
  const auto after = std::ranges::upper_bound(pieces_, ticks, {}, &Piece::begin);
  return after == pieces_.begin() ? *after : *std::prev(after);
}

// Keeps memory fixed. Only a range that has been open for hundreds of pieces can notice.
void SteadyWallClock::join_old_pieces() {
  constexpr std::size_t kPairs = kMaxPieces / 4;
  for (std::size_t i = 0; i < kPairs; ++i) {
    const Piece first = pieces_[2 * i];
    const Piece& after = pieces_[2 * i + 2];
    const auto length = static_cast<double>(after.begin - first.begin);
    pieces_[i] = {first.begin, first.wall,
                  static_cast<double>(after.wall - first.wall) / length - 1};
  }
  pieces_.erase(pieces_.begin() + kPairs, pieces_.begin() + 2 * kPairs);
}

}  // namespace contprof
