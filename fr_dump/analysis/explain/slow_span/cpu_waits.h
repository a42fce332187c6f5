// The kernel knows how long a thread waited for a CPU, and the samples roughly when.
#pragma once

#include "fr_dump/analysis/explain/slow_span/scene.h"

namespace contprof::causes {

class CpuWaits {
 public:
  explicit CpuWaits(const Thread& thread) : thread_(thread) {}

  // The part of a sample's time within `usage` that was such a wait. The sample may be null.
  double share_of(const Usage& usage, const Sample* sample);

 private:
  const Thread& thread_;
  const Usage* last_usage_ = nullptr;
  double blocked_ms_ = 0;  // within last_usage_
};

}  // namespace contprof::causes
