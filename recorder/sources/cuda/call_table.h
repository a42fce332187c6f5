#pragma once

#include <string_view>
#include <vector>

#include "recorder/sources/cuda/cupti.h"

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

}  // namespace contprof::cuda
