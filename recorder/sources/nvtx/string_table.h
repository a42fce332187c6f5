// A StringTable keeps the text behind NVTX's handles, in fixed space and without locks. NVTX never
// says that a string is done with, so when room runs out some are forgotten: never the early ones,
// which tend to be constants, and of the others those that went unused the longest.
//
// A handle is a hash of its text. So it is safe to look up any value, equal text has one
// handle, and adding forgotten text again revives it.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace contprof::nvtx {

// A copy of a message, which the program may free as soon as its call returns.
// Unset until it is assigned, so that an array of them touches no memory.
class ShortText {
 public:
  static constexpr std::size_t kCapacity = 255;

  // False if the text had to be shortened. Null is taken as empty.
  bool assign(const char* text);
  bool assign(const wchar_t* text);
  bool assign(std::string_view text);

  std::string_view view() const { return {bytes_.data(), size_}; }

 private:
  std::uint8_t size_;
  std::array<char, kCapacity> bytes_;
};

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
