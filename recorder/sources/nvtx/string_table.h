#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "recorder/sources/nvtx/short_text.h"

namespace contprof::nvtx {

// The text behind NVTX's handles, in fixed space and without locks. NVTX never says that a
// string is done with, so when room runs out some are forgotten: never the early ones, which
// tend to be constants, and of the others those that went unused the longest.
//
// A handle is a hash of its text. So it is safe to look up any value, equal text has one
// handle, and adding forgotten text again revives it.
class StringTable {
 public:
  using Handle = std::uint64_t;  // never 0

  static constexpr std::size_t kWays = 16;
  struct Set {
    std::array<std::atomic<Handle>, kWays> handles{};
    std::array<std::atomic<std::uint64_t>, kWays> last_used{};  // values of `additions`
    std::atomic<std::uint64_t> additions{0};
    std::array<std::atomic<std::uint8_t>, kWays> sizes{};
    std::array<std::array<char, ShortText::kCapacity>, kWays> texts{};
  };

  explicit constexpr StringTable(std::span<Set> sets) : sets_(sets) {}

  Handle add(const ShortText& text) const;
  // False if it has been forgotten.
  bool find(Handle handle, ShortText& text) const;

 private:
  Set& set_of(Handle handle) const { return sets_[handle % sets_.size()]; }

  std::span<Set> sets_;
};

}  // namespace contprof::nvtx
