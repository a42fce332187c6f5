// These read the ring's last moments, for rules that have to know more than a range's length.
#pragma once

#include "recorder/ring/layout.h"
#include "triggers/rules/routines.h"

namespace contprof {

// `time` has just passed.
Pause read_pause(const RingView& view, std::uint32_t tid, Interval time);

// A dump of the overview, of at most 1 MiB. It gives up the start of `time` to fit.
std::string sample_overview(const RingView& view, Interval& time);

}  // namespace contprof
