// A phase is a part of training between two steps, such as an evaluation. It is a span that stands
// in the place of its thread's step, so like a step it may be left open by a loop that has ended.
#pragma once

#include <string_view>

#include "recorder/args.h"
#include "recorder/event.h"

namespace contprof::pace {

// This is a phase's first argument, and no other span's.
inline constexpr std::string_view kAfterStep = "after_step";

inline bool is_phase(Category category, std::string_view args) {
  return category == Category::kSpan && args.starts_with(
                                            "\xaa"
                                            "after_step");  // in msgpack
}
inline bool is_step_or_phase(Category category, std::string_view args) {
  return category == Category::kStep || is_phase(category, args);
}

// Unlike other spans, a request is no part of a step.
inline bool is_of_request(Category category, std::string_view args) {
  bool has_id = category == Category::kObservation;
  for_each_arg(args, [&has_id](std::string_view key, const ArgValue& /*value*/) {
    has_id |= key == "id" || key == "request_id";
  });
  return has_id;
}

}  // namespace contprof::pace
