#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace contprof::tables {

enum class Quotes : std::uint8_t { kIfNeeded, kAlways };

// A field of RFC 4180. Text that a spreadsheet would take for a formula gets a ' in front.
void append_csv_text(std::string& out, std::string_view text, Quotes quotes);
void append_decimal(std::string& out, std::int64_t number);

}  // namespace contprof::tables
