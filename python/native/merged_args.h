#pragma once

#include <string>
#include <string_view>

#include "recorder/ring/span.h"

namespace contprof {

// In the order in which the keys first came, so the earliest are the last to be cut.
inline std::string merged_args(std::string_view older, std::string_view newer) {
  ArgsBuilder merged;
  const auto take = [&merged](std::string_view from, std::string_view wanted) {
    for_each_arg(from, [&](std::string_view key, const ArgValue& value) {
      if (key == wanted) merged.add(key, value);
    });
  };
  const auto has = [](std::string_view args, std::string_view wanted) {
    bool found = false;
    for_each_arg(args, [&](std::string_view key, const ArgValue&) { found |= key == wanted; });
    return found;
  };
  for_each_arg(older, [&](std::string_view key, const ArgValue& value) {
    has(newer, key) ? take(newer, key) : void(merged.add(key, value));
  });
  for_each_arg(newer, [&](std::string_view key, const ArgValue& value) {
    if (!has(older, key)) merged.add(key, value);
  });
  return std::string(finished(merged));
}

}  // namespace contprof
