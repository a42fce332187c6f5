// A TroubleWatch gathers the signs by which a SampleSchedule chooses its rate, and tells the
// recorder's other threads of late work. It is for the sampler's thread.
#pragma once

#include "recorder/ring/ring.h"
#include "recorder/sources/python/late_work.h"
#include "recorder/sources/python/schedule.h"

namespace contprof {

class TroubleWatch {
 public:
  // It wakes `sampler` for each new sign.
  TroubleWatch(Ring& ring, BackgroundThread& sampler);
  TroubleWatch(const TroubleWatch&) = delete;
  TroubleWatch& operator=(const TroubleWatch&) = delete;
  ~TroubleWatch();

  void check(SampleSchedule& schedule);

 private:
  Ring& ring_;
  LateWork late_work_;
  Ticks listens_from_ = 0;  // for the start of a span
  Ticks told_at_ = -kNever;
};

}  // namespace contprof
