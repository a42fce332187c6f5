// What else in the process bears on our use of CUPTI.
#pragma once

#include <atomic>
#include <string>
#include <vector>

#include "recorder/sources/cuda/settings.h"

namespace contprof::cuda {

// What the program's host layer knows.
struct HostHints {
  // torch may yet be imported, and must find no other CUPTI loaded than its own.
  bool await_torch = false;
  std::vector<std::string> cupti_folders;
  // We are being called from inside cuInit, through CUDA_INJECTION64_PATH.
  bool injected = false;
};

// Its import has begun. It may load CUPTI some time before its own library.
inline std::atomic<bool> torch_is_coming{false};

// The tool that owns CUPTI in this process, going by the environment. Empty if none.
std::string other_gpu_tool(const HostHints& hints);
// Where to look for CUPTI, in order. An empty name stands for the loader's own search.
std::vector<std::string> cupti_folders(const GpuSettings& settings, const HostHints& hints);

}  // namespace contprof::cuda
