// How the sentences in CoverageInfo::left_out begin, for selections that pick among events.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "dump/events.h"

namespace contprof::selecting {

inline constexpr std::string_view kFilteredOut = "events that do not match";
inline constexpr std::string_view kDroppedToFit = "to fit --max-size";

// If so, that an event is missing says nothing about the program.
inline bool picks_among_events(const CoverageInfo& coverage) {
  return std::ranges::any_of(coverage.left_out, [](const std::string& sentence) {
    return sentence.starts_with(kFilteredOut) || sentence.starts_with(kDroppedToFit);
  });
}

}  // namespace contprof::selecting
