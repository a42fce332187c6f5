// A CodePath is the part of a stack that is nearest to the user. These put it and its lines in
// words.
#pragma once

#include "fr_dump/analysis/explain/common/explanation.h"

namespace contprof::explain {

// "flush (exporter.py:57)".
std::string place_text(const CodeLine& at);
// Its nearest two callers, as "handle (app.py:18), from main (app.py:9)", or nothing.
std::string callers_text(const Finding& finding);
std::string summary_with_callers(const Finding& finding);
CodeLine line_of(const Frame& frame);
// "rank 2", or "pid 4711".
std::string process_name(const Recording& process);

// A forked child keeps the frames of its parent. These are the others.
std::span<const Frame> own_frames(std::span<const Frame> stack);

struct CodePath {
  CodePath() = default;
  explicit CodePath(std::span<const Frame> stack);

  // " in flush (exporter.py:57)", or nothing.
  std::string in_text() const { return lines.empty() ? "" : " in " + place_text(lines.front()); }
  // "flush (exporter.py:57), from main (app.py:9)".
  std::string text() const;
  // Sets the finding's `where` and `callers`.
  void point(Finding& finding) const;

  std::vector<CodeLine> lines;     // innermost first
  std::optional<CodeLine> inside;  // the innermost frame, if that is a library's
};

}  // namespace contprof::explain
