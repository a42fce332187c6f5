// What a scanned value means. A number may be in quotes.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "fr_dump/input/chrome_trace/json_scanner.h"

namespace contprof::kineto {

// Valid UTF-8, in `space` unless the value is plain. Arrays and objects give compact JSON, and
// null gives nothing.
std::string_view text_of(const Value& value, std::string& space);
// The same, trimmed, and cut to the length of a label.
std::string label_of(const Value& value);

// The number times 10^`decimals`, rounded to the nearest. A double would be off by up to 125 ns
// for microseconds since the epoch.
std::optional<std::int64_t> scaled(std::string_view number, int decimals);
inline std::optional<std::int64_t> integer_of(const Value& value) { return scaled(value.raw, 0); }
// Only if it is written as one.
std::optional<std::int64_t> plain_integer(std::string_view number);
// Also NaN and the infinities.
std::optional<double> real_of(const Value& value);

Value member_of(const Value& object, std::string_view key);

}  // namespace contprof::kineto
