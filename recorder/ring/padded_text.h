// Text in a field of fixed size, padded with zeros.
#pragma once

#include <array>
#include <cstring>
#include <string_view>

#include "base/text.h"

namespace contprof {

template <std::size_t size>
std::array<char, size> padded(std::string_view text) {
  std::array<char, size> field{};
  cut_utf8(text, size).copy(field.data(), size);
  return field;
}

// Safe on any bytes.
template <std::size_t size>
std::string_view unpadded(const std::array<char, size>& field) {
  return {field.data(), strnlen(field.data(), size)};
}

}  // namespace contprof
