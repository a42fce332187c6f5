// These tell what a CUDA runtime or driver function does, going by its name. Names hold across CUDA
// versions, where new ids keep appearing. Readers use this too, so it needs no CUDA header.
#pragma once

#include <cstdint>
#include <string_view>

namespace contprof {

enum class CudaCallKind : std::uint8_t {
  kOther,   // not recorded
  kLaunch,  // of a kernel or a graph
  kTransfer,
  kWait,  // it synchronises, or may
  kBeginCapture,
  kEndCapture,
};

CudaCallKind cuda_call_kind(std::string_view name);
// "cudaLaunchKernel" for "cudaLaunchKernel_ptsz_v7000".
std::string_view plain_call_name(std::string_view name);
bool is_runtime_call(std::string_view name);

}  // namespace contprof
