// How a recording says that max_overhead left something out.
#pragma once

#include <atomic>
#include <cstdint>

#include "recorder/event_names.h"

namespace contprof::budget {

// How many events of detail have come from a source that cannot be switched off. No gap would
// pay for them, so they cost as what is always on does.
inline std::atomic<std::uint64_t> events_without_gaps{0};

}  // namespace contprof::budget
