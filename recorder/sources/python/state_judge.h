#pragma once

#include "recorder/event.h"
#include "recorder/sources/python/kernel_thread.h"

namespace contprof {

// What one look at a Python thread found.
struct Sighting {
  ThreadState state = ThreadState::kAsleep;
  Progress progress;
  Ticks time = 0;
  Ticks time_before = 0;  // of the last round
  Ticks elapsed = 0;      // the time that the sample stands for
  bool holds_gil = false;
  bool another_holds_gil = false;
  bool gil_changed_hands = false;
  bool same_stack = false;
};

// Gives a thread's samples their flags. The kernel's word is final for a thread that runs or
// sleeps. One that is only runnable may be starved, or displaced by the sampler itself, or just
// woken in its wait for the GIL, and its past tells which.
class StateJudge {
 public:
  Flags judge(const Sighting& sighting);
  // For time that was flagged kWaitsForCpu without a sighting.
  void count_queueing(Ticks time) { queue_owed_ -= time; }

 private:
  bool waits_for_gil(const Sighting& sighting);
  Flags cpu_flag(const Sighting& sighting) const;

  Flags last_ = 0;
  Ticks ran_at_ = 0;
  bool wait_was_a_guess_ = false;
  // What the kernel has counted and samples have not yet shown.
  Ticks cpu_owed_ = 0;
  Ticks queue_owed_ = 0;
};

}  // namespace contprof
