#include "recorder/cuda_calls.h"

#include <algorithm>

namespace contprof {

std::string_view plain_call_name(std::string_view name) {
  name.remove_prefix(std::min(name.find_first_not_of('_'), name.size()));
  return name.substr(0, name.find('_'));
}

bool is_runtime_call(std::string_view name) { return name.starts_with("cuda"); }

CudaCallKind cuda_call_kind(std::string_view name) {
  if (!name.starts_with("cu")) return CudaCallKind::kOther;
  name.remove_prefix(is_runtime_call(name) ? 4 : 2);
  const auto starts_with_any = [name](std::initializer_list<std::string_view> prefixes) {
    return std::any_of(prefixes.begin(), prefixes.end(),
                       [name](std::string_view prefix) { return name.starts_with(prefix); });
  };
  if (name.starts_with("LaunchHostFunc")) return CudaCallKind::kOther;
  if (starts_with_any({"Launch", "GraphLaunch"})) return CudaCallKind::kLaunch;
  if (starts_with_any({"Memcpy", "Memset"})) return CudaCallKind::kTransfer;
  if (name.starts_with("StreamBeginCapture")) return CudaCallKind::kBeginCapture;
  if (name.starts_with("StreamEndCapture")) return CudaCallKind::kEndCapture;
  const bool waits = name.ends_with("Synchronize") ||
                     starts_with_any({"StreamWaitEvent", "Malloc", "Free", "HostAlloc", "MemAlloc",
                                      "MemFree", "MemHostAlloc"});
  return waits ? CudaCallKind::kWait : CudaCallKind::kOther;
}

}  // namespace contprof
