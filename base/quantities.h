// These parse numbers, sizes and durations as people type them. Each gives nothing if it cannot be
// sure.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace contprof {

// In lower case, without the spaces around it or a pair of quotes that a shell left in.
std::string normalized(std::string_view text);

// "100", "1e3", "1_000", optionally followed by `unit`.
std::optional<double> parse_number(std::string_view text, std::string_view unit = {});
// "64MiB", "64mb", "64 M", "1.5G", "4096". As in Docker, all units are powers of 1024,
// unless kB, MB and GB are given another base.
std::optional<double> parse_bytes(std::string_view text, double kilobyte = 1024);
// "90s", "5 min", "1h30m", "250ms". A bare number counts in `bare_unit_s`.
std::optional<double> parse_seconds(std::string_view text, double bare_unit_s = 1);
std::optional<bool> parse_flag(std::string_view text);

}  // namespace contprof
