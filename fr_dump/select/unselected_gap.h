// A filter passes on the gaps that could hide a match, with a mark if they do not match themselves.
#pragma once

#include <string_view>

#include "recorder/event.h"

namespace contprof::selecting {

// The argument `selected` = false, in msgpack. It comes last.
inline constexpr std::string_view kUnselected = "\xa8selected\xc2";

inline bool is_unselected_gap(const Event& event) {
  return event.category == Category::kGap && event.args.ends_with(kUnselected);
}

}  // namespace contprof::selecting
