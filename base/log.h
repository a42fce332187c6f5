// The recorder's messages go to stderr, which may be closed, full, or on a disk that is stuck.
#pragma once

#include <string>
#include <string_view>

namespace contprof {

// Writes "contprof: MESSAGE" to stderr as one line, in one write. It needs no GIL, and does not
// wait for a stderr that is blocked.
void say(std::string_view message) noexcept;
// The same, unless this process has said it already. For a small, fixed set of messages.
void say_once(std::string_view message) noexcept;
// Drops what is said, for as long as it is set.
void set_silent(bool is_silent) noexcept;

// A thread writes the lines, and so also serves those of ours that have files of their own. Callers
// take turns, and have the program's files. Starting again does nothing.
void start_stderr_writer();
void stop_stderr_writer();

}  // namespace contprof
