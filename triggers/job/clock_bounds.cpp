#include "triggers/job/clock_bounds.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

namespace contprof {
namespace {

// Two clocks are taken to drift apart by at most 100 parts per million.
std::int64_t drift_in(std::int64_t elapsed_ns) { return std::abs(elapsed_ns) / 10'000 + 1; }

}  // namespace

void ClockBounds::forget() {
  low_.reset();
  high_.reset();
  unmatched_.clear();
}

void ClockBounds::add(std::int64_t asked_ns, std::int64_t answered_ns, const Beat& beat) {
  constexpr std::size_t kReadsKept = 8;
  if (answered_ns < as_of_ns_) forget();
  const std::int64_t drift = drift_in(answered_ns - std::exchange(as_of_ns_, answered_ns));
  if (low_) *low_ -= drift;
  if (high_) *high_ += drift;

  const std::int64_t low = beat.sent_ns - answered_ns - drift_in(kBeatPeriodNs);
  low_ = std::max(low_.value_or(low), low);
  std::erase_if(unmatched_, [&](const Read& read) {
    const auto* next =
        std::ranges::find(beat.earlier, read.beat_sent_ns, &Beat::Earlier::follows_ns);
    if (next == beat.earlier.end()) return false;
    const std::int64_t high =
        next->acknowledged_ns - read.asked_ns + drift_in(answered_ns - read.asked_ns);
    high_ = std::min(high_.value_or(high), high);
    return true;
  });
  if (high_ && *low_ > *high_) return forget();  // one of the clocks has been stepped
  if (unmatched_.size() == kReadsKept) unmatched_.pop_front();
  unmatched_.push_back({asked_ns, beat.sent_ns});
}

std::optional<ClockOffset> ClockBounds::estimate() const {
  if (!low_ || !high_) return std::nullopt;
  const std::int64_t offset = *low_ <= 0 && *high_ >= 0 ? 0 : *low_ + (*high_ - *low_) / 2;
  return ClockOffset{offset, std::max(offset - *low_, *high_ - offset)};
}

std::int64_t ClockBounds::aim(std::int64_t earliest_ns, std::uint64_t luck) const {
  const std::int64_t width =
      low_ && high_ ? std::min(*high_ - *low_, kBeatPeriodNs) : kBeatPeriodNs;
  const std::int64_t guess =
      low_.value_or(0) + static_cast<std::int64_t>(luck % static_cast<std::uint64_t>(width + 1));
  const std::int64_t since_beat =
      ((earliest_ns + guess) % kBeatPeriodNs + kBeatPeriodNs) % kBeatPeriodNs;
  return earliest_ns + kBeatPeriodNs - since_beat;
}

}  // namespace contprof
