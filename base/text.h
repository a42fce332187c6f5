// These cut, escape and format text, so that users' text stays text wherever it is shown.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace contprof {

// At most `limit` bytes, cut between characters.
std::string_view cut_utf8(std::string_view text, std::size_t limit);
// The same, with "..." in place of what is too much.
std::string short_text(std::string_view text, std::size_t longest = 100);
std::string_view trimmed(std::string_view text);
std::vector<std::string_view> split(std::string_view text, char separator);
std::string replacing(std::string_view text, std::string_view old, std::string_view with);
// Replaces each byte that is not part of valid UTF-8 with U+FFFD.
std::string valid_utf8(std::string_view text);
void append_utf8(std::string& out, char32_t code);
// Valid UTF-8 on one line, with control characters spelled out.
std::string printable(std::string_view text);
// One word for a POSIX shell.
std::string shell_quoted(std::string_view text);
std::string_view base_name(std::string_view path);
// "1.5 GiB", "812 ms".
std::string format_bytes(std::uint64_t bytes);
std::string format_seconds(double seconds);
// "12 s", "43 minutes", "2.5 days".
std::string format_long_time(double seconds);
inline std::string format_ms(double ms) { return format_seconds(ms / 1e3); }

}  // namespace contprof
