#include "recorder/sources/cuda/call_table.h"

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

}  // namespace contprof::cuda
