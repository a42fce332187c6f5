#pragma once

#include <vector>

#include "recorder/ring/layout.h"
#include "recorder/ring/notice_queue.h"

namespace contprof {

// The ranges that are open now and began by `began_by`, earliest first, as of `time`.
std::vector<Activity> read_open_ranges(const RingView& view, Ticks began_by, Ticks time);

}  // namespace contprof
