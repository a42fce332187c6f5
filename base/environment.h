// Variables as they come from Docker's env files and from Kubernetes, where no shell has been.
#pragma once

#include <string>
#include <string_view>

namespace contprof {

// Without trailing blanks, the carriage return of a Windows file, or the newline of a secret.
std::string_view without_line_end(std::string_view value);
// The same, and without quotes around all of it.
std::string_view unquoted(std::string_view value);
// With a leading ~ spelled out.
std::string expand_home(std::string_view path);
// Empty if the variable is not set.
std::string folder_from_environment(const char* variable);

}  // namespace contprof
