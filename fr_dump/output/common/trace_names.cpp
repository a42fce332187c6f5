#include "fr_dump/output/common/trace_names.h"

#include "fr_dump/model/flame_chart.h"
#include "recorder/args.h"
#include "recorder/cuda_calls.h"

namespace contprof {

std::string_view trace_category(const Event& event) {
  switch (event.category) {
    case Category::kOp:
      return "cpu_op";
    case Category::kAnnotation:
    case Category::kSpan:
    case Category::kStep:
    case Category::kObservation:
      return "user_annotation";
    case Category::kSample:
      return "thread_state";
    case Category::kCudaCall:
      return is_runtime_call(event.name) ? "cuda_runtime" : "cuda_driver";
    case Category::kMemcpy:
      return "gpu_memcpy";
    case Category::kMemset:
      return "gpu_memset";
    case Category::kGpuSync:
      return "cuda_sync";
    case Category::kPythonCall:
      return "python_function";
    case Category::kImported:
      if (const std::string_view own = text_arg(event.args, "cat"); !own.empty()) return own;
      [[fallthrough]];
    default:
      return traits(event.category).name;
  }
}

std::string_view trace_name(const Event& event, std::string& made) {
  if (event.category == Category::kStep)
    return made = "ProfilerStep#" + std::to_string(event.number);
  if (event.category == Category::kNativeStack) return "native stack";
  if (event.category == Category::kTask) {
    made = (event.flags & kOnCpu) != 0 ? "runs" : "awaits";
    return event.stack.empty() ? made : made += " in " + frame_label(event.stack.back());
  }
  if (event.category != Category::kSample) return event.name;
  const bool gil = (event.flags & kHoldsGil) != 0;
  if ((event.flags & kWaitsForGil) != 0) return "[waiting for the GIL]";
  if ((event.flags & kWaitsForCpu) != 0) {
    return gil ? "[waiting for a CPU, GIL held]" : "[waiting for a CPU, no GIL]";
  }
  if ((event.flags & kOnCpu) != 0) return gil ? "[running, GIL held]" : "[running, no GIL]";
  return gil ? "[waiting, GIL held]" : "[waiting, no GIL]";
}

}  // namespace contprof
