// The process's start/end ranges, which any thread may end. Their number is limited, so that
// ones that never end leave the ring room for other open work. An old one then gives way.
#pragma once

#include "recorder/sources/nvtx/label.h"

namespace contprof::nvtx {

nvtxRangeId_t start_range(const Label& label);
// For a range that is not recorded.
nvtxRangeId_t unused_range_id();
// Ignores an id that is not open.
void end_started_range(nvtxRangeId_t id);

}  // namespace contprof::nvtx
