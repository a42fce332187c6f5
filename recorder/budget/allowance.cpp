#include "recorder/budget/allowance.h"

#include <algorithm>
#include <cmath>

#include "base/own_cpu.h"
#include "recorder/ring/thread_names.h"

namespace contprof::budget {
namespace {

// Detail gets this part of the budget even if the rest takes all. Else a single op would be too
// much, and a gap would save nothing.
constexpr double kLeastPart = 0.15;
constexpr double kLeastPartForStacks = 0.5;
constexpr double kMostPartForStacks = 0.7;
// A burst may spend the whole budget of this time.
constexpr double kBurst = 0.5 * kTicksPerSecond;
constexpr double kLongestGap = 60.0 * kTicksPerSecond;
constexpr double kShortestSlice = ticks_from_ms(10);
constexpr double kMemory = 3.0 * kTicksPerSecond;
constexpr double kSoonestPoll = ticks_from_ms(4);
constexpr double kLatestPollInSlice = ticks_from_ms(100);
constexpr double kLatestPollInGap = kTicksPerSecond;

Ticks poll_in(double ticks, double latest) {
  return std::llround(std::clamp(ticks, kSoonestPoll, latest));
}

// Readers take a hole not much longer than this for a stop of the process.
constexpr Ticks kLongestStride = ticks_from_ms(50);
constexpr std::uint32_t kRoundsTimedTogether = 4;
constexpr double kWeightOfLatest = 0.25;

}  // namespace

void Allowance::set_budget(double share) {
  if (budget_ == 0) credit_ = share * kBurst;
  if (budget_ != 0) credit_ *= share / budget_;
  budget_ = share;
}

double Allowance::share_for_stacks() const {
  return std::max(kLeastPartForStacks * budget_, kMostPartForStacks * budget_ - share_while_on_);
}

void Allowance::remember(const Spent& spent) {
  const double kept = std::exp(-static_cast<double>(spent.elapsed) / kMemory);
  recent_ = {std::llround(static_cast<double>(recent_.elapsed) * kept) + spent.elapsed,
             recent_.always_on * kept + spent.always_on, recent_.detail * kept + spent.detail};
}

Allowance::Plan Allowance::plan(const Spent& spent, bool is_on, Ticks shortest_gap) {
  remember(spent);
  const auto elapsed = static_cast<double>(spent.elapsed);
  if (is_on && elapsed > 0) share_while_on_ = spent.detail / elapsed;
  const double earning = std::max(budget_ - always_on_share(), kLeastPart * budget_);
  const double drain = share_while_on_ - earning;
  const double enough = std::max(earning * static_cast<double>(shortest_gap),
                                 std::min(drain * kShortestSlice, earning * kLongestGap));
  credit_ = std::clamp(credit_ + earning * elapsed - spent.detail, -earning * kLongestGap,
                       std::max(budget_ * kBurst, 2 * enough));

  // What is left must be worth another poll.
  const bool stays_on = drain <= 0 || credit_ > drain * kSoonestPoll;
  if (is_on ? stays_on : credit_ >= 0.9 * enough) {
    return {true, poll_in(drain > 0 ? credit_ / drain : kLatestPollInSlice, kLatestPollInSlice)};
  }
  return {false, poll_in((enough - credit_) / earning, kLatestPollInGap)};
}

std::uint32_t SampleStride::next() {
  const double allowance = sampler_allowance.load(std::memory_order_relaxed);
  std::uint32_t stride = 1;
  if (allowance == 0) {
    rounds_ = 0;
  } else {
    if (rounds_++ % kRoundsTimedTogether == 0) {
      const Ticks cpu = own_cpu_time();
      const double latest = static_cast<double>(cpu - cpu_before_) / kRoundsTimedTogether;
      if (rounds_ > 1) {
        round_cost_ = round_cost_ > 0 ? std::lerp(round_cost_, latest, kWeightOfLatest) : latest;
      }
      cpu_before_ = cpu;
    }
    const double needed = std::ceil(round_cost_ / static_cast<double>(period_) / allowance);
    const auto most = static_cast<double>(std::max<Ticks>(kLongestStride / period_, 1));
    stride = static_cast<std::uint32_t>(std::clamp(needed, 1.0, most));
  }
  return stride;
}

}  // namespace contprof::budget
