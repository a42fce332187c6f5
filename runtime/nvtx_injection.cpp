// NVTX's way in, for both libcontprof.so and the Python module.
#include <exception>
#include <string>

#include "base/environment.h"
#include "base/log.h"
#include "recorder/sources/nvtx/nvtx_source.h"
#include "runtime/runtime.h"

namespace contprof {
namespace {

using nvtx::NvtxSource;

// Child processes inherit the path. With a tool attached, Python's nvtx package does more work
// and keeps every message, which a child that never imported contprof should be spared.
bool may_be_recorded() {
#ifdef CONTPROF_PYTHON_MODULE
  if (!NvtxSource::exists()) return false;
#endif
  return !is_disabled();
}

// CUDA_INJECTION64_PATH asks for a recording, and NVTX may be called long before cuInit.
void start_if_injected() {
  try {
    if (names_this_library("CUDA_INJECTION64_PATH") && !NvtxSource::instance().has_ever_started()) {
      Runtime::instance().start({});
    }
  } catch (const std::exception& error) {
    say_once(std::string("this program is not recorded: ") + error.what());
  }
}

}  // namespace
}  // namespace contprof

// Each copy of NVTX in the process calls this once. After a 0 its functions do nothing.
extern "C" __attribute__((visibility("default"))) int InitializeInjectionNvtx2(
    NvtxGetExportTableFunc_t get_export_table) {
  if (!contprof::may_be_recorded() || !contprof::nvtx::install_callbacks(get_export_table))
    return 0;
  contprof::start_if_injected();
  return 1;
}

// And this, for each of its extensions. After a 0, nvtxDomainIsEnabled() says no.
extern "C" __attribute__((visibility("default"))) int InitializeInjectionNvtxExtension(
    void* module_info) {
  if (!contprof::may_be_recorded()) return 0;
  contprof::nvtx::install_extension(module_info);
  return 1;
}
