#include "recorder/sources/python/state_judge.h"

#include <algorithm>
#include <utility>

namespace contprof {

Flags StateJudge::judge(const Sighting& sighting) {
  const Ticks elapsed = sighting.elapsed;
  if (sighting.progress.has_run) {
    cpu_owed_ = std::clamp(cpu_owed_ + sighting.progress.cpu, -elapsed, 2 * elapsed);
    queue_owed_ = std::clamp(queue_owed_ + sighting.progress.queued, -elapsed, 2 * elapsed);
  }
  last_ = waits_for_gil(sighting) ? kWaitsForGil : cpu_flag(sighting);
  if (last_ == kOnCpu) cpu_owed_ -= elapsed;
  if (last_ == kWaitsForCpu) queue_owed_ -= elapsed;
  if (sighting.holds_gil) last_ |= kHoldsGil;
  if (sighting.progress.has_run) ran_at_ = sighting.time;
  return last_;
}

bool StateJudge::waits_for_gil(const Sighting& sighting) {
  const bool follows_a_guess = std::exchange(wait_was_a_guess_, false);
  if (sighting.holds_gil || sighting.state == ThreadState::kAsleepElsewhere) return false;
  if (sighting.state == ThreadState::kAsleepOnGil) return true;
  if (!sighting.another_holds_gil) return false;

  // A waiter wakes every 5 ms, asks for the GIL, and sleeps again.
  const bool only_polled = sighting.same_stack && sighting.progress.cpu < sighting.elapsed / 10;
  if (sighting.state == ThreadState::kAsleep) {
    const bool ran_lately = sighting.time_before - ran_at_ <= ticks_from_ms(6);
    if (only_polled && ran_lately && (sighting.progress.has_run || last_ == kWaitsForGil))
      return true;
  } else if (only_polled && last_ == kWaitsForGil) {
    return true;
  }
  // One that is made to hand the GIL over often loses its CPU to the taker before it can sleep.
  // So does one that lets go of it for native work, but that one is then seen to get on.
  wait_was_a_guess_ = sighting.state != ThreadState::kRunning && sighting.gil_changed_hands &&
                      (last_ & (kHoldsGil | kWaitsForGil)) != 0 &&
                      sighting.progress.cpu >= sighting.elapsed / 10 &&
                      !(follows_a_guess && sighting.same_stack);
  return wait_was_a_guess_;
}

Flags StateJudge::cpu_flag(const Sighting& sighting) const {
  switch (sighting.state) {
    case ThreadState::kRunning:
    case ThreadState::kAsleepOnGil:  // it held the GIL as the round began
      return kOnCpu;
    case ThreadState::kRunnable: {
      // The kernel gathers timers, so the sampler meets a sleeper at its waking more than by
      // chance.
      const bool has_just_woken =
          !sighting.holds_gil && (last_ & (kOnCpu | kWaitsForCpu)) == 0 && sighting.same_stack &&
          sighting.progress.cpu + sighting.progress.queued < sighting.elapsed / 10;
      if (sighting.progress.has_run && has_just_woken) return 0;
      const bool has_queued = queue_owed_ > cpu_owed_ && 2 * queue_owed_ >= sighting.elapsed;
      return !sighting.progress.has_run || has_queued ? kWaitsForCpu : kOnCpu;
    }
    default:
      return 0;
  }
}

}  // namespace contprof
