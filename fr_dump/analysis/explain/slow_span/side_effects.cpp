#include "fr_dump/analysis/explain/slow_span/side_effects.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "fr_dump/analysis/explain/slow_span/measures.h"

namespace contprof::causes {
namespace {

// `main` takes over the work and contention that fell amid those times.
void absorb_amid(const Times& times, double most_ms, Share& main, std::vector<Share>& shares) {
  for (Share& other : shares) {
    const Cause cause = other.blame.cause;
    const bool can_be_one = cause == Cause::kOp || cause == Cause::kPython ||
                            cause == Cause::kGil || cause == Cause::kCpuStarved;
    if (&other == &main || !can_be_one || other.ms > most_ms) continue;
    double amid_ms = 0;
    for (const Stretch& one : other.times.items) amid_ms += times.ms_within(one.time);
    if (amid_ms >= 0.7 * other.times.ms_within(other.times.whole()))
      main.ms += std::exchange(other.ms, 0);
  }
}

// Losing the GIL or the CPU over and over also slows the work in between, a little.
void absorb_into_contention(Examination& found) {
  Share& main = found.shares.front();
  if (main.blame.cause != Cause::kGil && main.blame.cause != Cause::kCpuStarved) return;
  Times contended = main.times;
  const double look_ms = found.look_ms();
  contended.join(std::llround(std::max(40.0, 2.5 * look_ms) * 1e6));
  absorb_amid(contended, main.ms / 4, main, found.shares);
}

// Making a small collective takes about as long as waiting for it.
void absorb_into_calls(Examination& found) {
  constexpr double kMostMsToMakeOne = 1;
  for (Share& share : found.shares) {
    const std::optional<ManyCalls> calls = many_calls_of(found, share);
    if (!calls) continue;
    Times calling = found.scene->in_calls;
    calling.join(std::llround(std::max(5.0, calls->longest_ms) * 1e6));
    const double most_ms = std::max(calls->count * kMostMsToMakeOne, share.ms);
    return absorb_amid(calling, most_ms, share, found.shares);
  }
}

}  // namespace

void absorb_side_effects(Examination& found) {
  if (found.shares.empty()) return;
  absorb_into_contention(found);
  absorb_into_calls(found);
  std::ranges::stable_sort(found.shares, std::greater(), &Share::ms);
}

// A sample or two more or less is chance.
void drop_small_shares(Examination& found) {
  constexpr double kLeastPart = 0.05;
  constexpr double kLargePart = 0.25;
  const double look_ms = found.look_ms();
  double all_ms = 0;
  for (const Share& share : found.shares) all_ms += share.ms;
  std::erase_if(found.shares, [&](const Share& share) {
    // An op's time is exact, but which code it is charged to is not.
    const double error_ms = share.blame.label == nullptr      ? 2 * look_ms
                            : share.blame.cause == Cause::kOp ? 20
                                                              : 0;
    return share.ms <= std::max(kLeastPart * all_ms, std::min(error_ms, kLargePart * all_ms));
  });
}

}  // namespace contprof::causes
