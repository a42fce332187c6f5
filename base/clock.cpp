#include "base/clock.h"

#include <chrono>
#include <cmath>
#include <ctime>
#include <mutex>
#include <thread>

#include "base/file.h"
#include "base/reach.h"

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

}  // namespace contprof
