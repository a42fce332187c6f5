// These are the options of the GPU source. They need no CUDA header.
#pragma once

#include <cstdint>
#include <string>

namespace contprof::cuda {

enum class GpuMode : std::uint8_t {
  kOff,
  kGraphs,   // kernels, copies and memsets, and each launch of a graph as one piece
  kKernels,  // the same, with graphs node by node
  kFull,     // also the calls that launch them and wait for them
};

struct GpuSettings {
  GpuMode mode = GpuMode::kFull;
  double fraction = 1;  // of the time or the steps in which collection is on
  bool fraction_of_steps = false;
  std::string cupti_dir;

  bool operator==(const GpuSettings&) const = default;
};

}  // namespace contprof::cuda
