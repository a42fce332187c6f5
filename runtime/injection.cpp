// CUDA_INJECTION64_PATH=/path/to/libcontprof.so records a CUDA program without changing it.
#include <exception>
#include <string>

#include "base/log.h"
#include "recorder/sources/cuda/gpu_source.h"
#include "runtime/runtime.h"

// The driver calls this from inside cuInit. Options come from the environment.
extern "C" __attribute__((visibility("default"))) int InitializeInjection() {
  using contprof::cuda::GpuSource;
  try {
    static std::atomic<bool> is_told;  // the runtime keeps the function for later starts
    is_told = false;
    const auto tell_source = [] {
      GpuSource::instance().set_hints({false, {}, true});
      is_told = true;
    };
    contprof::Runtime::instance().start({}, {}, tell_source);
    if (is_told) return 1;
    // NVTX, or the program itself, had started the recorder already.
    contprof::Runtime::instance().restart_source(GpuSource::instance(), [&] {
      GpuSource::instance().stop(/*exiting=*/false);
      tell_source();
    });
  } catch (const std::exception& error) {
    contprof::say(std::string("this program is not recorded: ") + error.what());
  }
  return 1;  // never a reason for the program to fail
}
