// An Imbalance is the reason why ranks wait for one another in step after step.
#pragma once

#include "fr_dump/analysis/explain/common/explanation.h"

namespace contprof::explain {

struct Imbalance {
  Finding finding;     // its `ms` is lost in each step. It has no rank if they take turns
  std::string reason;  // "it has more data: ..."; empty if the recordings do not tell
  double cost_ms = 0;  // in all of the time that was looked at
  bool is_of_pipeline = false;
};

// It looks at the last `ns` of the recordings. Of many, it reads a few, and the `suspect`.
std::optional<Imbalance> find_imbalance(std::span<Recording> recordings, std::int64_t ns,
                                        std::optional<std::uint32_t> suspect = std::nullopt);

}  // namespace contprof::explain
