#pragma once

#include "base/dynamic_library.h"

namespace contprof {

// Finds a function of the CUDA driver, without loading that. A backend that uses the GPU has
// loaded it by its first call.
template <typename Function>
bool find_in_loaded_driver(const char* name, Function*& function) {
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  return driver != nullptr && find_symbol(driver, name, function);
}

}  // namespace contprof
