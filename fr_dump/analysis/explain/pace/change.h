// A PaceChange is a lasting slowdown, with the ranges from before it and from after.
#pragma once

#include "fr_dump/analysis/explain/pace/groups.h"

namespace contprof::explain {

struct PaceChange {
  Recording recording;  // the process's, with the healthy time that the rule kept put before it
  SlowSpan subject;
  std::int64_t since_ns = 0;
  std::uint64_t since_number = 0;
  bool is_drift = false;
  double slow_count = 0;  // of all ranges since
  bool has_kept_baseline = false;
};

// The change that the slowdown rule has seen. With `since_ns`, one that another rank's has.
std::optional<PaceChange> read_change(Recording& process,
                                      std::optional<std::int64_t> since_ns = std::nullopt);
// A change within the recording itself, of the spans that broke a rule, or else of the main ones.
std::optional<PaceChange> find_change(Recording& process);

}  // namespace contprof::explain
