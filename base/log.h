#pragma once

#include <string_view>

namespace contprof {

// Writes "contprof: MESSAGE" to stderr as one line, in one write. It needs no GIL, and does not
// wait for a stderr that is blocked.
void say(std::string_view message) noexcept;
// The same, unless this process has said it already. For a small, fixed set of messages.
void say_once(std::string_view message) noexcept;
// Drops what is said, for as long as it is set.
void set_silent(bool is_silent) noexcept;

}  // namespace contprof
