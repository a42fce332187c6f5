#pragma once

#include <atomic>
#include <cstdint>

#include "base/clock.h"

namespace contprof::budget {

// The share of a core that the sampler may take, or 0 for any.
inline std::atomic<double> sampler_allowance{0};
// For stats(): in how many periods it looks once.
inline std::atomic<std::uint32_t> sampler_stride{1};

// Stacks stay on under a budget, but at the full rate they alone can exceed it. So the sampler
// times itself, and leaves out rounds. For its thread only.
class SampleStride {
 public:
  explicit SampleStride(Ticks period) : period_(period) {}

  // After a round: in how many periods the next is due.
  std::uint32_t next();

 private:
  Ticks period_;
  std::uint32_t rounds_ = 0;
  Ticks cpu_before_ = 0;
  double round_cost_ = 0;
};

}  // namespace contprof::budget
