// A TextStore numbers any amount of text, in bounded memory. The empty text is number 0.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>

#include "base/string_map.h"
#include "fr_dump/model/spill/spill_vector.h"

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

class TextStore {
 public:
  using Id = std::uint32_t;

  Id add(std::string_view text);
  // Equal texts share a number, unless many megabytes of others came between them.
  Id intern(std::string_view text) {
    return ids_.get(text, [&] { return add(text); });
  }
  // The view lasts as long as the store.
  std::string_view operator[](Id id) const;

 private:
  struct Place {
    std::uint64_t offset : 40;
    std::uint64_t size : 24;
  };

  SpillBuffer bytes_;
  std::uint64_t size_ = 0;
  SpillVector<Place> places_;
  TextCache<Id> ids_;
};

}  // namespace contprof
