// A StackTracker follows Python samples, to say where a rank is stuck and where its time goes.
#pragma once

#include <cstdint>
#include <map>
#include <string_view>
#include <vector>

#include "dump/rank_status/digest.h"

namespace contprof {

class StackTracker {
 public:
  // `tid` made the last collective, at `active_ns`. Time is shared out from `recent_ns` on.
  StackTracker(std::uint32_t pid, std::uint32_t tid, std::int64_t active_ns, std::int64_t recent_ns)
      : pid_(pid), tid_(tid), active_ns_(active_ns), recent_ns_(recent_ns) {}

  void add_sample(const Event& sample);
  void add_exception(const Event& mark);
  void finish(const std::map<std::uint32_t, std::string>& names, RankDigest& digest) const;

 private:
  struct Level {
    CodeLine at;
    std::int64_t entered_ns = 0;
    std::int64_t on_line_ns = 0;
    int distance = 0;  // from the user's own code
  };
  struct Thread {
    std::vector<Level> stack;  // outermost first
    std::int64_t last_ns = 0;
    std::int64_t gil_since_ns = 0;  // 0 if it does not hold it
    std::map<CodeLine, std::int64_t> recent_ns;
  };

  static void follow(Thread& thread, const Event& event);
  static std::size_t own_level(const Thread& thread, std::int64_t entered_by_ns);
  bool is_current(const Thread& thread) const;
  std::uint32_t relevant_thread() const;
  StuckFrame stuck_frame_of(const Thread& thread, std::int64_t end_ns) const;

  std::uint32_t pid_;
  std::uint32_t tid_;
  std::int64_t active_ns_;
  std::int64_t recent_ns_;
  std::int64_t last_ns_ = 0;
  std::map<std::uint32_t, Thread> threads_;
  Thread raised_;  // the traceback of the last uncaught exception
  std::uint32_t raised_tid_ = 0;
};

// 0 for the user's code, 1 for an installed package, 2 for torch, Python itself and launchers.
int distance_from_user(std::string_view file);

}  // namespace contprof
