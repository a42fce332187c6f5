#include "fr_dump/analysis/explain/common/code_path.h"

#include <fmt/core.h>

#include "base/text.h"
#include "dump/rank_status/stack_tracker.h"

namespace contprof::explain {

std::string place_text(const CodeLine& at) {
  return fmt::format("{} ({}:{})", short_text(at.function), short_text(base_name(at.file)),
                     at.line);
}

CodeLine line_of(const Frame& frame) {
  return {std::string(frame.function), std::string(frame.file), frame.line};
}

std::string process_name(const Recording& process) {
  const RecordingInfo& info = process.info();
  if (!info.role.empty()) {
    return fmt::format("the {}{} (pid {})", short_text(info.role),
                       is_distributed(info) ? fmt::format(" of rank {}", info.rank->rank) : "",
                       info.pid);
  }
  return is_distributed(info) ? fmt::format("rank {}", info.rank->rank)
                              : fmt::format("pid {}", info.pid);
}

std::span<const Frame> own_frames(std::span<const Frame> stack) {
  const auto fork = std::find_if(stack.rbegin(), stack.rend(), [](const Frame& frame) {
    return frame.file.ends_with("/popen_fork.py") && frame.function.ends_with("_launch");
  });
  const auto count = static_cast<std::size_t>(fork - stack.rbegin());
  const bool is_child =
      fork != stack.rend() && std::ranges::any_of(stack.last(count), [](const Frame& frame) {
        return frame.function.ends_with("_bootstrap");
      });
  return is_child ? stack.last(count) : stack;
}

CodePath::CodePath(std::span<const Frame> stack) {
  constexpr std::size_t kMostLines = 9;
  const auto distance = [](const Frame& frame) { return distance_from_user(frame.file); };
  if (stack = own_frames(stack); stack.empty()) return;
  const int nearest = distance(std::ranges::min(stack, {}, distance));
  for (auto frame = stack.rbegin(); frame != stack.rend() && lines.size() < kMostLines; ++frame) {
    if (distance(*frame) == nearest && (lines.empty() || lines.back() != line_of(*frame)))
      lines.push_back(line_of(*frame));
  }
  if (distance(stack.back()) != nearest) inside = line_of(stack.back());
}

namespace {

std::string places_text(std::span<const CodeLine> lines, std::size_t most) {
  std::string text;
  for (const CodeLine& at : lines.first(std::min(lines.size(), most)))
    text += (text.empty() ? "" : ", from ") + place_text(at);
  return text;
}

}  // namespace

std::string callers_text(const Finding& finding) { return places_text(finding.callers, 2); }

std::string summary_with_callers(const Finding& finding) {
  return finding.summary + (finding.callers.empty() ? "" : ", from " + callers_text(finding));
}

std::string CodePath::text() const { return places_text(lines, 4); }

void CodePath::point(Finding& finding) const {
  if (lines.empty()) return;
  finding.where = lines.front();
  finding.callers.assign(lines.begin() + 1, lines.end());
}

}  // namespace contprof::explain
