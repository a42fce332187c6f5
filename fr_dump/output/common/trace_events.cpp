#include "fr_dump/output/common/trace_events.h"

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "fr_dump/model/conventions.h"
#include "fr_dump/model/wording.h"
#include "recorder/args.h"
#include "recorder/cuda_calls.h"

namespace contprof {
namespace {

bool names_an_array(std::string_view key) {
  return key == "Input Dims" || key == "Input type" || key == "Input Strides" ||
         key == "Concrete Inputs";
}

// Only what is safe to copy into a trace as it is, and for its readers to recurse into.
bool is_plain_json_array(std::string_view text) {
  constexpr int kDeepest = 16;
  if (!text.starts_with('[') || printable(text) != text) return false;
  bool is_shallow = true;
  const auto note_depth = [&is_shallow](int depth, auto /*event*/, auto& /*value*/) {
    return is_shallow = is_shallow && depth <= kDeepest;
  };
  const auto parsed = nlohmann::json::parse(text, note_depth, /*allow_exceptions=*/false);
  return is_shallow && parsed.is_array();
}

}  // namespace

void TraceArgs::for_each_recorded(
    const std::function<void(std::string_view, const ArgValue&)>& on_value,
    const std::function<void(std::string_view, std::string_view)>& on_json) const {
  for_each_arg(recorded, [&](std::string_view key, const ArgValue& value) {
    if (!hidden_key.empty() && key == hidden_key) return;
    const auto* text = std::get_if<std::string_view>(&value);
    const bool is_json = text != nullptr && names_an_array(key) && is_plain_json_array(*text);
    is_json ? on_json(key, *text) : on_value(key, value);
  });
}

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
  if (event.category == Category::kStep) return made = step_name(event);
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
