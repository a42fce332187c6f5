// These read and set environment variables. Values may come from Docker's env files or from
// Kubernetes, where no shell has been.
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

// NVTX, NCCL and the CUDA driver each find their one tool through a variable, at their first use.

// Empty if it is not set.
std::string variable_text(const char* variable);
// Points the variable at the library that holds this code, for `reader` to load. Returns why not,
// or nothing.
std::string claim_variable(const char* variable, const std::string& reader);
// The variable's value would make the loader find the library that holds this code.
bool names_this_library(const char* variable);

}  // namespace contprof
