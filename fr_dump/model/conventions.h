#pragma once

#include "recorder/args.h"
#include "recorder/event.h"

namespace contprof {

// How many of a run's samples one look counts for: more than 1 only under max_overhead.
inline std::uint32_t stride_of(const Event& sample) {
  const double stride = number_arg(sample.args, "stride").value_or(1);
  return stride > 1 && stride < 1e9 ? static_cast<std::uint32_t>(stride) : 1;
}

}  // namespace contprof
