#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace contprof {

std::string signal_name(int signal);
// Takes "sigusr2", "usr2", "12" or "sigrtmin+3", in lower case. Nothing for a signal that a
// program needs for something else, such as SIGSEGV or SIGTERM.
std::optional<int> spare_signal(std::string_view text);

}  // namespace contprof
