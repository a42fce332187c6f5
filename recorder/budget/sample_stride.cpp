#include "recorder/budget/sample_stride.h"

#include <algorithm>
#include <cmath>

#include "base/own_cpu.h"
#include "recorder/ring/thread_names.h"

namespace contprof::budget {
namespace {

// Readers take a hole not much longer than this for a stop of the process.
constexpr Ticks kLongestStride = ticks_from_ms(50);
constexpr std::uint32_t kRoundsTimedTogether = 4;
constexpr double kWeightOfLatest = 0.25;

}  // namespace

std::uint32_t SampleStride::next() {
  const double allowance = sampler_allowance.load(std::memory_order_relaxed);
  std::uint32_t stride = 1;
  if (allowance == 0) {
    rounds_ = 0;
  } else {
    if (rounds_++ % kRoundsTimedTogether == 0) {
      const Ticks cpu = cpu_ns_of(this_thread_id()).value_or(0) / kTickNs;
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
  sampler_stride.store(stride, std::memory_order_relaxed);
  return stride;
}

}  // namespace contprof::budget
