// These draw from the samples what no event records: stops, waits for a CPU, long turns of an event
// loop, and ops that were left out.
#pragma once

#include <set>

#include "fr_dump/analysis/explain/slow_span/span_index.h"
#include "fr_dump/analysis/explain/slow_span/window_data.h"

namespace contprof::explain {

// At least the default one.
double sampling_period_ms(const WindowData& window);
// Adds the sample's time to `sampled`, and shortens it if it hides a hole.
void note_sampled_time(WindowData& window, Sample& sample);

// Whether the whole process stood still, the sampler included.
bool is_stop(const WindowData& window, const Thread& thread, Period hole);
// The sample that can stand for it, if any.
const Sample* sample_for(const Thread& thread, Period hole);

// The kernel knows how long a thread waited for a CPU, and the samples roughly when.
class CpuWaits {
 public:
  explicit CpuWaits(const Thread& thread) : thread_(thread) {}

  // The part of a sample's time within `usage` that was such a wait. The sample may be null.
  double share_of(const Usage& usage, const Sample* sample);

 private:
  const Thread& thread_;
  const Usage* last_usage_ = nullptr;
  double blocked_ms_ = 0;  // within last_usage_
};

// Finds the times in which an event loop could not have run a task that was ready. While it idles,
// or goes quickly from one callback to the next, a task that does not run is not ready.
struct Turn {
  Period time;
  bool waits_for_gil = false;
  double samples = 0;  // that were really taken
};

IntervalMap<Turn> long_turns(const WindowData& window, std::uint32_t tid, Period time);

// Where ops were not recorded, the samples have to tell them from Python: an op gives up the GIL.
// One sample says little, so each line is judged once, by all that the window has of it.
std::set<const Stack*> stacks_like_ops(const WindowData& window);

class OpGuess {
 public:
  OpGuess(const WindowData& window, const Range& range);

  // The parts of the range in which an op can be missing.
  const IntervalSet& unseen() const { return unseen_; }
  bool runs_ops(const Stack* stack) const;

 private:
  const WindowData& window_;
  IntervalSet unseen_;
  const Stack* python_loop_ = nullptr;  // its innermost function kept the GIL for much of the range
};

}  // namespace contprof::explain
