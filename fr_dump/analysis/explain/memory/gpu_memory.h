// This says why an allocation on a GPU failed, from torch's snapshot.
#pragma once

#include "fr_dump/analysis/explain/common/explanation.h"
#include "fr_dump/input/memory/gpu_snapshot.h"

namespace contprof::explain {

// `history` is the process's, and may be empty.
Finding explain_snapshot(const GpuSnapshot& snapshot, const memory::History& history);

}  // namespace contprof::explain
