#pragma once

#include <fnmatch.h>

#include <string>
#include <utility>

#include "recorder/ring/notice_queue.h"

namespace contprof {

// The ranges that a rule watches: its `span` argument.
class Selection {
 public:
  // A name or a shell wildcard. Empty selects all but NVTX and nested torch ranges.
  explicit Selection(std::string pattern) : pattern_(std::move(pattern)) {}

  bool has(const Activity& range) const {
    if (!traits(range.category).timed) return false;
    if (pattern_.empty()) {
      // Libraries put NVTX ranges around whole runs and start-ups, so those have to be named.
      return range.category != Category::kNvtx &&
             !(from_torch(range.category) && range.inside_torch);
    }
    return range.name == pattern_ || fnmatch(pattern_.c_str(), range.name.c_str(), 0) == 0;
  }

  // To follow a rule's limit in its description.
  std::string suffix() const { return pattern_.empty() ? "" : " span=" + pattern_; }

 private:
  std::string pattern_;
};

// An open step may be the one that a finished loop left behind, so only its end can tell
// whether it is slow.
inline bool is_open_step(const Activity& range) {
  return range.category == Category::kStep && range.is_open();
}

}  // namespace contprof
