#include "recorder/sources/python/line_table.h"

#include <algorithm>

namespace contprof {
namespace {

// 3.10: pairs of a length in bytes and a signed step in lines.
std::int64_t lines_advanced_3_10(std::string_view table, std::int64_t index) {
  constexpr int kNoLine = -128;
  std::int64_t lines = 0;
  std::int64_t covered = 0;
  for (std::size_t at = 0; at + 1 < table.size() && covered <= index * 2; at += 2) {
    covered += static_cast<unsigned char>(table[at]);
    const auto step = static_cast<std::int8_t>(table[at + 1]);
    if (step != kNoLine) lines += step;
  }
  return lines;
}

// Six bits a byte, low bits first, with the sign in the lowest bit.
std::int64_t signed_varint(std::string_view bytes) {
  std::int64_t value = 0;
  int shift = 0;
  for (const char byte : bytes.substr(0, 6)) {
    value |= std::int64_t{byte & 0x3f} << shift;
    shift += 6;
    if ((byte & 0x40) == 0) break;
  }
  return value % 2 != 0 ? -(value >> 1) : value >> 1;
}

// From 3.11: only an entry's first byte has the top bit set. It holds a form and a length.
std::int64_t lines_advanced(std::string_view table, std::int64_t index) {
  std::int64_t lines = 0;
  std::int64_t covered = 0;
  for (std::size_t at = 0; at < table.size() && covered <= index; ++at) {
    const auto head = static_cast<unsigned char>(table[at]);
    if (head < 0x80) continue;
    covered += (head & 7) + 1;
    const int form = (head >> 3) & 15;
    if (form == 11 || form == 12) lines += form - 10;
    if (form == 13 || form == 14) lines += signed_varint(table.substr(at + 1));
  }
  return lines;
}

}  // namespace

std::uint32_t line_of(int python_minor, std::string_view table, std::int32_t first_line,
                      std::int64_t index) {
  const std::int64_t lines =
      python_minor == 10 ? lines_advanced_3_10(table, index) : lines_advanced(table, index);
  return static_cast<std::uint32_t>(std::max<std::int64_t>(first_line + lines, 0));
}

}  // namespace contprof
