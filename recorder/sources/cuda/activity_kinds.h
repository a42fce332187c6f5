#pragma once

#include "recorder/sources/cuda/call_table.h"
#include "recorder/sources/cuda/cupti.h"
#include "recorder/sources/cuda/settings.h"

namespace contprof::cuda {

// Which of CUPTI's kinds of activity, and which calls, are switched on.
//
// Once enabled, the two kinds of call stay so, and calls are switched off one by one. A graph
// that was captured under those kinds gives no more kernels if they are disabled and enabled again.
class ActivityKinds {
 public:
  ActivityKinds(const Cupti& cupti, const CallTable& runtime_calls, const CallTable& driver_calls)
      : cupti_(cupti), runtime_calls_(runtime_calls), driver_calls_(driver_calls) {}

  CUptiResult set(GpuMode mode);
  // Another user of CUPTI may change them from now on.
  void forget() { has_call_kinds_ = false; }

 private:
  CUptiResult switch_work(GpuMode mode, bool on) const;
  CUptiResult switch_calls(bool on);

  const Cupti& cupti_;
  const CallTable& runtime_calls_;
  const CallTable& driver_calls_;
  GpuMode mode_ = GpuMode::kOff;
  bool has_call_kinds_ = false;
};

}  // namespace contprof::cuda
