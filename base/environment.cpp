#include "base/environment.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <filesystem>

#include "base/text.h"

namespace contprof {
namespace {

constexpr const char* kOurEntryPoint = "InitializeInjectionNvtx2";

Dl_info library_of(const void* address) {
  Dl_info info{};
  return address != nullptr && dladdr(address, &info) != 0 ? info : Dl_info{};
}

Dl_info this_library() { return library_of(kOurEntryPoint); }

bool leads_here(const char* path) {
  void* library = path != nullptr && *path != 0 ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
  if (library == nullptr) return false;
  const void* base = library_of(dlsym(library, kOurEntryPoint)).dli_fbase;
  dlclose(library);
  return base != nullptr && base == this_library().dli_fbase;
}

// A parent process may have been recorded by the C++ library, or in another Python.
bool is_a_contprof(std::string_view path) {
  return base_name(path).starts_with("libcontprof.so") ||
         path.find("/contprof/_native.") != std::string_view::npos;
}

// setenv() would free the array under any thread that is in getenv(), so this leaves it be.
void add_variable(const char* variable, const std::string& value) {
  std::size_t count = 0;
  while (environ != nullptr && environ[count] != nullptr) ++count;
  auto** longer = new char*[count + 2]();
  std::copy_n(environ, count, longer);
  const std::string entry = std::string(variable) + '=' + value;
  longer[count] = new char[entry.size() + 1]();
  entry.copy(longer[count], entry.size());
  std::atomic_ref(environ).store(longer);
}

}  // namespace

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

bool names_this_library(const char* variable) { return leads_here(std::getenv(variable)); }

std::string variable_text(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? value : "";
}

std::string claim_variable(const char* variable, const std::string& reader) {
  const char* current = std::getenv(variable);
  if (leads_here(current)) return {};
  if (current != nullptr && *current != 0 && !is_a_contprof(current)) {
    return std::string(variable) + " names another tool, " + printable(current);
  }
  const char* loaded_as = this_library().dli_fname;
  std::error_code error;
  const std::string path = std::filesystem::absolute(loaded_as != nullptr ? loaded_as : "", error);
  if (!leads_here(path.c_str())) return "contprof is not in a library that " + reader + " can load";
  if (current == nullptr) {
    add_variable(variable, path);
  } else {
    setenv(variable, path.c_str(), /*replace=*/1);
  }
  return {};
}

}  // namespace contprof
