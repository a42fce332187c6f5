// Chooses what to explain when no rule and no user has.
#pragma once

#include <optional>

#include "fr_dump/analysis/explain/slow_span/peers.h"

namespace contprof::causes {

struct Slowest {
  std::optional<Case> worst;  // the furthest beyond its peers
  bool is_slow = false;
  std::optional<Case> warm_up;  // one that was passed over for being the first
};

// With `during`, among those that take up much of that time.
Slowest find_slowest(const Survey& survey, const RecordingInfo& info,
                     const std::optional<Period>& during = std::nullopt);

}  // namespace contprof::causes
