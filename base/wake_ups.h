// Periodic threads wake on one grid of times. One timer interrupt then serves them all, and the
// program is disturbed once.
#pragma once

#include "base/clock.h"

namespace contprof {

// This is 37 Hz, which few programs' loops keep step with.
inline constexpr Ticks kGridStep = ticks_from_ms(27);

// The next multiple of `steps` steps.
constexpr Ticks next_on_grid(Ticks time, Ticks steps) {
  return (time / (steps * kGridStep) + 1) * steps * kGridStep;
}

// The last time within `period` at which other threads wake too. A short period is kept as it is.
constexpr Ticks next_wake_up(Ticks time, Ticks period) {
  if (period < 2 * kGridStep) return time + period;
  const Ticks unit = kGridStep * (period >= 8 * kGridStep ? 8 : period >= 4 * kGridStep ? 4 : 1);
  return (time + period) / unit * unit;
}

}  // namespace contprof
