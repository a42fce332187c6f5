#include "base/environment.h"

#include <cstdlib>

namespace contprof {

std::string_view without_line_end(std::string_view value) {
  return value.substr(0, value.find_last_not_of(" \t\r\n") + 1);
}

std::string_view unquoted(std::string_view value) {
  value = without_line_end(value);
  const bool is_quoted = (value.starts_with('"') || value.starts_with('\'')) &&
                         value.find(value.front(), 1) == value.size() - 1;
  return is_quoted ? value.substr(1, value.size() - 2) : value;
}

std::string expand_home(std::string_view path) {
  const char* home = path == "~" || path.starts_with("~/") ? std::getenv("HOME") : nullptr;
  return home != nullptr ? std::string(home).append(path.substr(1)) : std::string(path);
}

std::string folder_from_environment(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? expand_home(unquoted(value)) : "";
}

}  // namespace contprof
