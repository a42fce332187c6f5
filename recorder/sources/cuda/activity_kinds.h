// ActivityKinds switches CUPTI's kinds of activity, and single calls, on and off.
//
// Once enabled, the two kinds of call stay so, and calls are switched off one by one. A graph
// that was captured under those kinds gives no more kernels if they are disabled and enabled again.
#pragma once

#include <string_view>
#include <vector>

#include "recorder/sources/cuda/cupti.h"
#include "recorder/sources/cuda/settings.h"

namespace contprof::cuda {

// The calls of one of CUPTI's domains that are worth recording, with their names.
class CallTable {
 public:
  CallTable(const Cupti& cupti, CUpti_CallbackDomain domain);

  // Empty for any other call.
  std::string_view name(CUpti_CallbackId id) const { return id < names_.size() ? names_[id] : ""; }
  const std::vector<CUpti_CallbackId>& ids() const { return ids_; }
  const std::vector<CUpti_CallbackId>& other_ids() const { return other_ids_; }

 private:
  std::vector<std::string_view> names_;  // into CUPTI, which is never unloaded
  std::vector<CUpti_CallbackId> ids_;
  std::vector<CUpti_CallbackId> other_ids_;
};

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
