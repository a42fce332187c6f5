#include "fr_dump/model/kernel_names.h"

#include <cxxabi.h>

#include <cstdlib>
#include <memory>

namespace contprof {

std::string_view KernelNames::readable(std::string_view name) {
  if (!name.starts_with("_Z")) return name;
  return known_.get(name, [mangled = name] {
    std::string text(mangled);
    int status = 0;
    const std::unique_ptr<char, decltype(&std::free)> plain(
        abi::__cxa_demangle(text.c_str(), nullptr, nullptr, &status), std::free);
    return plain != nullptr ? std::string(plain.get()) : text;
  });
}

}  // namespace contprof
