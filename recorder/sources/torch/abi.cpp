#include "recorder/sources/torch/abi.h"

#include <dlfcn.h>

namespace contprof::torch {

void* loaded_libtorch() { return dlopen(kLibrary, RTLD_LAZY | RTLD_NOLOAD); }

std::optional<RecordFunctionApi> find_api(void* library) {
  RecordFunctionApi api{};
  const bool complete =
      find_symbol(library, "_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE",
                  api.add_global_callback) &&
      find_symbol(library, "_ZN2at14removeCallbackEm", api.remove_callback) &&
      find_symbol(library, "_ZN2at15disableCallbackEm", api.disable_callback) &&
      find_symbol(library, "_ZN2at16reenableCallbackEm", api.reenable_callback) &&
      find_symbol(library, "_ZN2at18hasGlobalCallbacksEv", api.has_global_callbacks) &&
      find_symbol(library, "_ZNK2at14RecordFunction4nameEv", api.name) &&
      find_symbol(library, "_ZNK2at14RecordFunction7isAsyncEv", api.is_async);
  return complete ? std::optional(api) : std::nullopt;
}

}  // namespace contprof::torch
