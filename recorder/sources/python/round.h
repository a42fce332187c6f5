#pragma once

#include <algorithm>

#include "base/clock.h"
#include "recorder/sources/python/interpreter_reader.h"

namespace contprof {

// One look at all threads. What it sees stands for the time since the look before, unless that
// is too long ago.
struct Round {
  Ticks time = 0;
  Ticks period = 0;
  Gil gil;
  // Under a budget, rounds are left out. `period` is then longer, and this one counts for several.
  std::uint32_t weight = 1;

  bool is_long_after(Ticks earlier) const {
    return time - earlier > std::max(period * 5 / 2, ticks_from_ms(50));
  }
  // From when this round speaks for something that was last seen at `seen`.
  Ticks start_after(Ticks seen) const { return is_long_after(seen) ? time - period : seen; }
};

}  // namespace contprof
