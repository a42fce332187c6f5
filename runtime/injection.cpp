// CUDA_INJECTION64_PATH=/path/to/libcontprof.so records a CUDA program without changing it.
#include <exception>
#include <string>

#include "recorder/cuda/gpu_source.h"
#include "recorder/log.h"
#include "runtime/runtime.h"

// The driver calls this from inside cuInit. Options come from the environment.
extern "C" __attribute__((visibility("default"))) int InitializeInjection() {
  using contprof::cuda::GpuSource;
  try {
    const auto as_injected = [] { GpuSource::instance().set_hints({false, {}, true}); };
    contprof::Runtime& runtime = contprof::Runtime::instance();
    if (runtime.session() == nullptr) {
      runtime.start({}, {}, as_injected);
    } else {
      // NVTX, or the program itself, has started the recorder already.
      runtime.restart_source(GpuSource::instance(), [&] {
        GpuSource::instance().stop(/*exiting=*/false);
        as_injected();
      });
    }
  } catch (const std::exception& error) {
    contprof::say(std::string("this program is not recorded: ") + error.what());
  }
  return 1;  // never a reason for the program to fail
}
