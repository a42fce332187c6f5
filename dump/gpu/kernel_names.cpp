#include "dump/gpu/kernel_names.h"

#include <cxxabi.h>

#include <cstdlib>
#include <memory>

namespace contprof {

std::string_view KernelNames::readable(std::string_view name) {
  constexpr std::size_t kMaxKnown = 20'000;
  if (!name.starts_with("_Z")) return name;
  if (known_.size() > kMaxKnown) known_.clear();
  return find_or_make(known_, name, [mangled = name] {
    std::string text(mangled);
    int status = 0;
    const std::unique_ptr<char, decltype(&std::free)> plain(
        abi::__cxa_demangle(text.c_str(), nullptr, nullptr, &status), std::free);
    return plain != nullptr ? std::string(plain.get()) : text;
  });
}

}  // namespace contprof
