#include "base/steady_wall_clock.h"

#include <algorithm>
#include <cstdlib>

namespace contprof {
namespace {

constexpr std::int64_t kToleratedErrorNs = 50'000;
constexpr std::int64_t kSmallestStepNs = 500'000'000;
constexpr Ticks kShortestPiece = kTicksPerSecond / 2;
constexpr double kMakeUpWithinNs = 30e9;
constexpr double kLargestCorrection = 5e-4;
constexpr double kLargestSlew = 0.1;
constexpr std::size_t kMaxPieces = 1024;

}  // namespace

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
