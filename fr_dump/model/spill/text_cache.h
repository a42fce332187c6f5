#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <type_traits>

#include "base/string_map.h"

namespace contprof {

// Remembers what was made from each text, and forgets it all when that takes too much memory.
template <typename T>
class TextCache {
 public:
  // Valid until the next call.
  template <typename Make>
  const T& get(std::string_view text, Make make) {
    constexpr std::size_t kMostBytes = std::size_t{8} << 20;
    constexpr std::size_t kBytesPerEntry = 96;
    if (const auto found = known_.find(text); found != known_.end()) return found->second;
    if (bytes_ > kMostBytes) {
      known_.clear();
      bytes_ = 0;
    }
    const T& made = known_.emplace(text, make()).first->second;
    bytes_ += text.size() + kBytesPerEntry;
    if constexpr (std::is_same_v<T, std::string>) bytes_ += made.capacity();
    return made;
  }

 private:
  StringMap<T> known_;
  std::size_t bytes_ = 0;
};

}  // namespace contprof
