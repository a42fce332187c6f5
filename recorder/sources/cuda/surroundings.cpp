#include "recorder/sources/cuda/surroundings.h"

#include <cstdlib>

#include "recorder/tool_variables.h"

namespace contprof::cuda {

std::string other_gpu_tool(const HostHints& hints) {
  if (!variable_text("NSYS_PROFILING_SESSION_ID").empty()) return "nsys";
  if (!variable_text("NV_COMPUTE_PROFILER_PERFWORKS_DIR").empty()) return "ncu";
  // It starts traces from outside, with no call that we could step aside for.
  if (std::getenv("KINETO_USE_DAEMON") != nullptr) return "Kineto's daemon (KINETO_USE_DAEMON)";
  const std::string injected = variable_text("CUDA_INJECTION64_PATH");
  const bool is_other = !hints.injected && !injected.empty() && injected != "none";
  return is_other ? injected + " (CUDA_INJECTION64_PATH)" : "";
}

std::vector<std::string> cupti_folders(const GpuSettings& settings, const HostHints& hints) {
  if (!settings.cupti_dir.empty()) return {settings.cupti_dir};
  std::vector<std::string> folders{""};
  folders.insert(folders.end(), hints.cupti_folders.begin(), hints.cupti_folders.end());
  for (const std::string& toolkit :
       {variable_text("CUDA_HOME"), variable_text("CUDA_PATH"), std::string("/usr/local/cuda")}) {
    if (toolkit.empty()) continue;
    for (const char* folder : {"/lib64", "/lib", "/extras/CUPTI/lib64"})
      folders.push_back(toolkit + folder);
  }
  return folders;
}

}  // namespace contprof::cuda
