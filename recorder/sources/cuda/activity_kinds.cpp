#include "recorder/sources/cuda/activity_kinds.h"

#include <utility>

#include "recorder/cuda_calls.h"

namespace contprof::cuda {

CallTable::CallTable(const Cupti& cupti, CUpti_CallbackDomain domain) {
  constexpr CUpti_CallbackId kBeyondAnyId = 2048;
  for (CUpti_CallbackId id = 1; id < kBeyondAnyId; ++id) {
    const char* full_name = nullptr;
    if (cupti.callback_name(domain, id, &full_name) != CUPTI_SUCCESS || full_name == nullptr)
      continue;
    const std::string_view name = plain_call_name(full_name);
    if (cuda_call_kind(name) == CudaCallKind::kOther) {
      other_ids_.push_back(id);
    } else {
      ids_.push_back(id);
      names_.resize(id + 1);
      names_[id] = name;
    }
  }
}

// Calls are on only while work is, so that no launch seems to have lost its kernel.
CUptiResult ActivityKinds::set(GpuMode mode) {
  const GpuMode old = std::exchange(mode_, mode);
  if (old == mode) return CUPTI_SUCCESS;
  FirstFailure outcome;
  if (old == GpuMode::kFull) outcome += switch_calls(false);
  if (old != GpuMode::kOff) outcome += switch_work(old, false);
  if (mode != GpuMode::kOff) outcome += switch_work(mode, true);
  if (mode == GpuMode::kFull) outcome += switch_calls(true);
  return outcome.result;
}

CUptiResult ActivityKinds::switch_work(GpuMode mode, bool on) const {
  const auto switch_kind = on ? cupti_.enable : cupti_.disable;
  FirstFailure outcome;
  if (mode == GpuMode::kGraphs) outcome += switch_kind(CUPTI_ACTIVITY_KIND_GRAPH_TRACE);
  // Not CUPTI_ACTIVITY_KIND_KERNEL, which makes kernels run one at a time.
  for (const auto kind : {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY,
                          CUPTI_ACTIVITY_KIND_MEMCPY2, CUPTI_ACTIVITY_KIND_MEMSET}) {
    outcome += switch_kind(kind);
  }
  return outcome.result;
}

CUptiResult ActivityKinds::switch_calls(bool on) {
  const auto switch_kind = on ? cupti_.enable : cupti_.disable;
  FirstFailure outcome;
  // Without this filter every poll of an event is a record. Before 12.9 the kind also makes
  // CUPTI trace CUDA events.
  if (cupti_.enable_all_syncs != nullptr && cupti_.version >= Cupti::kCuda12_9) {
    cupti_.enable_all_syncs(on ? 0 : 1);
    outcome += switch_kind(CUPTI_ACTIVITY_KIND_SYNCHRONIZATION);
  }
  const bool has_single_calls = cupti_.enable_runtime_call != nullptr;
  // A call that is chosen without its kind is reported to give nothing, once the kind has ever
  // been disabled. So the kinds come first, less the many calls such as cudaGetDevice.
  const bool needs_kinds = on && !std::exchange(has_call_kinds_, true);
  if (needs_kinds || !has_single_calls) {
    outcome += switch_kind(CUPTI_ACTIVITY_KIND_RUNTIME);
    outcome += switch_kind(CUPTI_ACTIVITY_KIND_DRIVER);
  }
  if (!has_single_calls) return outcome.result;
  for (const auto& [calls, enable] : {std::pair(&runtime_calls_, cupti_.enable_runtime_call),
                                      std::pair(&driver_calls_, cupti_.enable_driver_call)}) {
    for (const auto id : calls->ids()) enable(id, on ? 1 : 0);
    if (!needs_kinds) continue;
    for (const auto id : calls->other_ids()) enable(id, 0);
  }
  return outcome.result;
}

}  // namespace contprof::cuda
