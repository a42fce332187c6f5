#include "fr_dump/analysis/summary/stack_lines.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "fr_dump/model/wording.h"
#include "recorder/event_names.h"

namespace contprof::summary {
namespace {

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

std::vector<std::string> python_labels(std::span<const Frame> stack) {
  std::vector<std::string> labels;
  for (auto frame = stack.rbegin(); frame != stack.rend() && labels.size() < kMostFramesKept;
       ++frame) {
    labels.push_back(frame_label(bounded(*frame)));
  }
  return labels;
}

std::vector<NativeLine> native_lines(std::span<const Frame> stack, bool crashed) {
  if (crashed) stack = without_handlers(stack);
  while (stack.size() > 1 && (is_libcs(stack.front()) || stack.front().function == "_start")) {
    stack = stack.subspan(1);
  }
  std::vector<NativeLine> labels;
  // The interpreter's innermost function stays, as it says which built-in is at work.
  bool wants_builtin = true;
  for (auto frame = stack.rbegin(); frame != stack.rend(); ++frame) {
    bool folds = is_interpreters(*frame) && !is_signal_frame(*frame);
    if (folds && has_symbol(*frame) && std::exchange(wants_builtin, false)) {
      folds = frame->function.starts_with("_PyEval_Eval");
    }
    if (!folds) {
      labels.push_back({native_frame_label(bounded(*frame)),
                        is_libcs(*frame) || is_signal_frame(*frame),
                        is_libcs(*frame) && !has_symbol(*frame)});
    } else if (labels.empty() || labels.back().label != kInterpreter) {
      labels.push_back({std::string(kInterpreter)});
    }
  }
  return labels;
}

// It is where the standard library's threads wait for work.
bool is_idle_at(const Frame& innermost) {
  constexpr std::array<std::string_view, 5> kFiles{"threading.py", "queue.py", "thread.py",
                                                   "selectors.py", "connection.py"};
  return std::ranges::count(kFiles, base_name(innermost.file)) != 0;
}

std::vector<std::string> labels_of(std::span<const NativeLine> lines) {
  std::vector<std::string> labels;
  for (const NativeLine& line : lines) labels.push_back(line.label);
  return labels;
}

}  // namespace contprof::summary
