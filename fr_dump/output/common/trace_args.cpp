#include "fr_dump/output/common/trace_args.h"

#include <nlohmann/json.hpp>

#include "base/text.h"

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

}  // namespace contprof
