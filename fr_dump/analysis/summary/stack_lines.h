// These give the lines in which the summary shows a stack, innermost first.
#pragma once

#include <string>
#include <vector>

#include "recorder/event.h"

namespace contprof::summary {

inline constexpr std::size_t kMostFramesKept = 256;

struct NativeLine {
  std::string label;
  bool is_system = false;  // it is libc's, or a signal's
  bool is_nameless_libc = false;

  auto operator<=>(const NativeLine&) const = default;  // NOLINT(modernize-use-nullptr)
};

std::vector<std::string> python_labels(std::span<const Frame> stack);
// Each run of the interpreter's frames becomes one, and the code that starts threads is left
// out. So is a crashed thread's signal handler.
std::vector<NativeLine> native_lines(std::span<const Frame> stack, bool crashed);
bool is_idle_at(const Frame& innermost);

std::vector<std::string> labels_of(std::span<const NativeLine> lines);

}  // namespace contprof::summary
