#include "fr_dump/analysis/summary/kept_frames.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "fr_dump/model/flame_chart.h"
#include "recorder/sources/native_stacks/stacks.h"

namespace contprof {
namespace {

constexpr std::size_t kMostFramesKept = 256;
constexpr std::string_view kInterpreter = "[interpreter]";

Frame bounded(const Frame& frame) {
  return {cut_utf8(frame.function, 200), cut_utf8(base_name(frame.file), 100), frame.line};
}

bool is_signal_frame(const Frame& frame) { return frame.function == kSignalFrameName; }

bool is_interpreters(const Frame& frame) {
  const std::string_view module = base_name(frame.file);
  return module.starts_with("libpython") || module.starts_with("python");
}

bool is_libcs(const Frame& frame) {
  const std::string_view module = base_name(frame.file);
  return module.starts_with("libc.so") || module.starts_with("libc-") ||
         module.starts_with("libpthread");
}

bool has_symbol(const Frame& frame) { return !frame.function.starts_with(base_name(frame.file)); }

std::span<const Frame> without_handlers(std::span<const Frame> stack) {
  const auto calls = [](auto begin, auto end, std::string_view function) {
    return std::any_of(begin, end, [&](const Frame& frame) { return frame.function == function; });
  };
  auto signal = std::find_if(stack.rbegin(), stack.rend(), is_signal_frame);
  // A handler such as faulthandler's passes the signal on by raising it again.
  while (signal != stack.rend()) {
    const auto outer = std::find_if(signal + 1, stack.rend(), is_signal_frame);
    if (outer == stack.rend() || !calls(signal, outer, "raise") || calls(signal, outer, "abort"))
      return {stack.begin(), signal.base()};
    signal = outer;
  }
  return stack;
}

}  // namespace

std::string_view KeptFrames::keep(std::string_view text) {
  constexpr std::size_t kMostBytes = 32 << 20;
  constexpr std::size_t kOverhead = 64;
  if (const auto found = texts_.find(text); found != texts_.end()) return *found;
  if (bytes_ > kMostBytes) return "(further names)";
  bytes_ += text.size() + kOverhead;
  return *texts_.emplace(text).first;
}

bool KeptFrames::update(std::vector<Frame>& kept, std::span<const Frame> stack) {
  stack = stack.last(std::min(stack.size(), kMostFramesKept));
  bool changed = kept.size() != stack.size();
  kept.resize(stack.size());
  for (std::size_t i = 0; i < stack.size(); ++i) {
    const Frame& frame = stack[i];
    if (kept[i].line == frame.line && kept[i].function == frame.function &&
        kept[i].file == frame.file) {
      continue;
    }
    kept[i] = {keep(frame.function), keep(frame.file), frame.line};
    changed = true;
  }
  return changed;
}

std::string short_text(std::string_view text, std::size_t longest) {
  return std::string(cut_utf8(text, longest)) + (text.size() > longest ? "..." : "");
}

std::vector<std::string> python_labels(std::span<const Frame> stack) {
  std::vector<std::string> labels;
  for (auto frame = stack.rbegin(); frame != stack.rend() && labels.size() < kMostFramesKept;
       ++frame) {
    labels.push_back(frame_label(bounded(*frame)));
  }
  return labels;
}

std::vector<std::string> native_labels(std::span<const Frame> stack, bool crashed) {
  if (crashed) stack = without_handlers(stack);
  while (stack.size() > 1 && (is_libcs(stack.front()) || stack.front().function == "_start")) {
    stack = stack.subspan(1);
  }
  std::vector<std::string> labels;
  // The interpreter's innermost function stays, as it says which built-in is at work.
  bool wants_builtin = true;
  for (auto frame = stack.rbegin(); frame != stack.rend(); ++frame) {
    bool folds = is_interpreters(*frame) && !is_signal_frame(*frame);
    if (folds && has_symbol(*frame) && std::exchange(wants_builtin, false)) {
      folds = frame->function.starts_with("_PyEval_Eval");
    }
    if (!folds) {
      labels.push_back(native_frame_label(bounded(*frame)));
    } else if (labels.empty() || labels.back() != kInterpreter) {
      labels.emplace_back(kInterpreter);
    }
  }
  return labels;
}

}  // namespace contprof
