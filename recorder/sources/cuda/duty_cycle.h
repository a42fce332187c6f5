#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "base/clock.h"
#include "recorder/sources/cuda/settings.h"

namespace contprof::cuda {

// When collection is on, if only a fraction is wanted. Switching it costs time, so it stays
// on for a stretch: part of every two seconds, or five steps in a row.
class DutyCycle {
 public:
  DutyCycle(const GpuSettings& settings, Ticks began)
      : by_steps_(settings.fraction_of_steps),
        on_(by_steps_ ? kStepsOn : std::llround(kPeriod * settings.fraction)),
        period_(by_steps_ ? std::llround(kStepsOn / settings.fraction) : kPeriod),
        began_(began) {}

  // `steps` have begun so far. Until the first, collection is on.
  bool is_on(Ticks time, std::int64_t steps) const {
    return (by_steps_ ? std::max<std::int64_t>(steps - 1, 0) : time - began_) % period_ < on_;
  }

  Ticks next_change(Ticks time) const {
    if (by_steps_ || on_ >= period_) return kNever;
    const Ticks phase = (time - began_) % period_;
    return time - phase + (phase < on_ ? on_ : period_);
  }

 private:
  static constexpr std::int64_t kStepsOn = 5;
  static constexpr Ticks kPeriod = 2 * kTicksPerSecond;

  bool by_steps_;
  std::int64_t on_;
  std::int64_t period_;
  Ticks began_;
};

}  // namespace contprof::cuda
