// A SampleSchedule decides when the sampler wakes, when it takes a round of samples, and for which
// time that round stands. It has no thread or clock of its own.
//
// Healthy work is sampled at random intervals that do not depend on what it is doing just then, so
// each round can stand for the time since the last. A round that is brought forward because of some
// work stands only for that work's time, and the round before is held until then.
#pragma once

#include <cstdint>
#include <random>

#include "recorder/ring/sampling_state.h"
#include "recorder/sources/python/late_work.h"
#include "recorder/sources/python/pacing.h"

namespace contprof {

class SampleSchedule {
 public:
  static constexpr double kFullRateHz = 100;

  // Signs are what the sampler knows of the work when it wakes.
  struct Signs {
    OpenWork open{};
    SamplingState::Boost boost{};
    bool has_new_span = false;  // or step
    Ticks rule_limit = kNever;  // the shortest
    bool is_helper = false;
  };

  // `period` is that of the full rate. It stays at that rate until observe() is called.
  SampleSchedule(Ticks period, Ticks time) : period_(period), began_(time), last_(time) {
    plan(time, 1);
  }

  void observe(Ticks time, const Signs& signs);
  bool is_due(Ticks time) const { return time >= due_ || is_held_up(time); }
  // A round that is not due is for a flush. It has no GIL yet.
  Round take_round(Ticks time);
  // After a round that was due. `cpu` is what the sampled threads have used since the last.
  void plan(Ticks time, std::uint32_t least_stride, Ticks cpu = 0);
  // When to wake next. Call it last.
  Ticks next_wake(Ticks time);

  // The mean time between rounds.
  Ticks interval() const { return interval_; }

 private:
  bool is_held_up(Ticks time) const;
  Ticks wanted_interval(Ticks time) const;

  Ticks period_;
  Ticks began_;
  Ticks last_;       // the last round
  Ticks since_ = 0;  // of the work that has brought the next one forward
  Ticks due_ = 0;
  Ticks wake_ = kNever;
  Ticks interval_ = 0;
  Ticks least_interval_ = 0;  // under a budget
  Ticks planned_at_ = 0;
  std::minstd_rand random_{static_cast<std::uint32_t>(began_)};

  bool adapts_ = false;
  Signs signs_;
  // These are when each was last seen.
  Ticks late_at_ = -kNever;
  Ticks long_at_ = -kNever;
  Ticks span_at_ = -kNever;
  Ticks busy_at_ = -kNever;
};

}  // namespace contprof
