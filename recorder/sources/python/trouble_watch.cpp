#include "recorder/sources/python/trouble_watch.h"

#include "recorder/ring/control_block.h"

namespace contprof {

TroubleWatch::TroubleWatch(Ring& ring, BackgroundThread& sampler)
    : ring_(ring), late_work_(ring.view()) {
  ring_.sampling().attach(&sampler);
  ring_.sampling().listen_for_start();
  ring_.sampling().late_until.store(0);
}

TroubleWatch::~TroubleWatch() {
  ring_.sampling().attach(nullptr);
  ring_.sampling().period.store(0);
  ring_.sampling().late_until.store(kNever);
}

void TroubleWatch::check(SampleSchedule& schedule) {
  constexpr Ticks kBetweenStarts = kTicksPerSecond / 2;
  SamplingState& state = ring_.sampling();
  ControlBlock& control_block = ring_.view().control_block();
  const Ticks time = now();
  const bool has_new_span = listens_from_ == 0 && state.has_start();
  if (has_new_span) listens_from_ = time + kBetweenStarts;
  if (listens_from_ != 0 && time >= listens_from_) {
    listens_from_ = 0;
    state.listen_for_start();
  }
  const OpenWork open = late_work_.check(time);
  schedule.observe(time, {open, state.boosted(), has_new_span, ring_.notices().threshold(),
                          control_block.is_helper.load(kRelaxed) != 0});
  state.period.store(schedule.interval(), kRelaxed);
  if (open.late_since != 0 && time - told_at_ >= SamplingState::kLateFor / 2) {
    told_at_ = time;
    state.late_since.store(open.late_since);
    state.late_until.store(time + SamplingState::kLateFor);
    control_block.ring_doorbell();
  }
}

}  // namespace contprof
