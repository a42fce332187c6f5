// A LastState is how a recording ends: its threads' last stacks, its open work, and the marks that
// tell of failures. It takes one pass over the overview, in bounded memory.
#pragma once

#include <deque>

#include "fr_dump/analysis/explain/common/code_path.h"
#include "fr_dump/model/gpu_errors.h"

namespace contprof::explain {

struct LastState {
  struct Mark {
    std::string name;
    std::uint32_t tid = 0;
    std::int64_t time_ns = 0;
    std::string args;
    CodePath path;

    std::uint32_t pid_in(std::string_view key) const;
  };
  struct Thread {
    std::int64_t seen_ns = 0;
    CodePath path;
    bool is_cut = false;
    bool was_running = false;
    std::string native;  // the innermost frames outside libc and the interpreter
  };
  struct OpenRange {
    std::uint32_t tid = 0;
    Period time;
    std::string title;
  };

  explicit LastState(Recording& recording);

  std::deque<Mark> marks;  // the latest, in order
  std::map<std::uint32_t, Thread> threads;
  std::vector<OpenRange> open;  // a few, the oldest first
  std::map<std::uint32_t, std::string> thread_names;
  GpuErrors gpu_errors;
  double rss_bytes = 0;
};

}  // namespace contprof::explain
