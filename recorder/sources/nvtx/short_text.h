#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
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

}  // namespace contprof::nvtx
