#include "runtime/sources.h"

#include "recorder/cuda/gpu_source.h"
#include "recorder/nvtx/nvtx_source.h"
#include "recorder/python/python_source.h"
#include "recorder/system/nvml_source.h"
#include "recorder/torch/torch_source.h"

namespace contprof {

const std::vector<Source*>& all_sources() {
  static const auto* const sources = new std::vector<Source*>{
      &nvtx::NvtxSource::instance(),  // first, since what others load may call NVTX
      &TorchSource::instance(),      &PythonSource::instance(),
      &cuda::GpuSource::instance(),  &nvml::NvmlSource::instance(),
  };
  return *sources;
}

void configure_sources(const Options& options) {
  TorchSource::instance().set_mode(options.torch);
  PythonSource::instance().set_rate(options.sample_hz);
  cuda::GpuSource::instance().configure(options.gpu);
  nvtx::NvtxSource::instance().set_wanted(options.nvtx);
  nvml::NvmlSource::instance().set_wanted(options.gpu.mode != cuda::GpuMode::kOff);
}

}  // namespace contprof
