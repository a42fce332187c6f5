// A StuckThread stayed in one place for most of another's wait. Where nothing recorded says what
// that wait is for, those that are somewhere unusual are the suspects.
#pragma once

#include "fr_dump/analysis/explain/slow_span/window_data.h"

namespace contprof::explain {

struct StuckThread {
  std::uint32_t tid = 0;
  const Stack* stack = nullptr;
  std::size_t alike = 1;      // how many are at that line, this one included
  double usual_share = 0;     // of the healthy times, in which it was there too
  bool is_asleep = false;     // in a sleep, as a periodic job is
  std::size_t pool_size = 0;  // if it is in a pool that has no free thread

  double suspicion() const;
};

// There is one for each line, the most suspect first. Threads that wait for work are left out.
std::vector<StuckThread> stuck_threads(const WindowData& window, const IntervalSet& waits,
                                       const IntervalSet& healthy,
                                       std::span<const std::uint32_t> but);
// The names of a pool's threads differ only in a number.
std::string pool_name(const WindowData& window, std::uint32_t tid);
// 'thread "engine" and 2 more', or the like for a pool.
std::string stuck_name(const WindowData& window, const StuckThread& thread);

}  // namespace contprof::explain
