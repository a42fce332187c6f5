// These put the arguments of a mark that tells of a failure into words.
#pragma once

#include <string>
#include <string_view>

namespace contprof::explain {

// "OSError (ENOSPC: No space left on device)".
std::string exception_text(std::string_view args);
// "/dev/shm has 0 B free of 64 MiB", or nothing.
std::string space_text(std::string_view args);
// "SIGSEGV, a segmentation fault".
std::string signal_text(std::string_view signal);
// It says whether to look at the code or at the host. It is empty if the kind is not known.
std::string_view advice_for_failure(std::string_view args);
std::string_view advice_for_signal(std::string_view signal);
// Whether the exception is one that another process's failure brings.
bool is_effect_of_another(std::string_view args);

}  // namespace contprof::explain
