#pragma once

#include <cstdint>
#include <string_view>

namespace contprof {

// The source line of the instruction at `index`, counted in two-byte units. An instruction
// with no line of its own gets that of the one before. Safe on any bytes.
std::uint32_t line_of(int python_minor, std::string_view table, std::int32_t first_line,
                      std::int64_t index);

}  // namespace contprof
