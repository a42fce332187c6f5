// Finds the times in which an event loop could not have run a task that was ready. While it idles,
// or goes quickly from one callback to the next, a task that does not run is not ready.
#pragma once

#include "fr_dump/analysis/explain/slow_span/scene.h"

namespace contprof::causes {

struct Turn {
  Period time;
  bool waits_for_gil = false;
};

// `look_ns` is the time between two samples.
Track<Turn> long_turns(const Thread& loop, Period time, std::int64_t look_ns);

}  // namespace contprof::causes
