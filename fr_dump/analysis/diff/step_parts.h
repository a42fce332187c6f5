// StepParts divide a recording's mean step as `--explain` does, so they add up to its whole time.
#pragma once

#include <map>
#include <string>

#include "fr_dump/analysis/explain/common/explanation.h"

namespace contprof::diff {

// Lines and folders differ between two versions of a program, so they are no part of this.
struct StepPart {
  explain::Cause cause = explain::Cause::kUnknown;
  std::string place;  // an op's name, or "function (file)"; may be empty

  auto operator<=>(const StepPart&) const = default;  // NOLINT(modernize-use-nullptr)
};
using StepParts = std::map<StepPart, double>;  // in ms

// Adds the parts of that thread's steps within this time, scaled to `ms` in all.
void add_step_parts(Recording& process, std::uint32_t tid, Period time, double ms,
                    StepParts& parts);

}  // namespace contprof::diff
