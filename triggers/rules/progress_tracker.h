// A ProgressTracker works out when open ranges last advanced, from counts that writers keep anyway.
#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "recorder/ring/layout.h"
#include "recorder/ring/notice_queue.h"

namespace contprof {

class ProgressTracker {
 public:
  // Sets Activity::advanced. `open` must be all open ranges. A step that has been quiet for
  // `patience` counts as advancing unless its thread is still in the loop that took it.
  void update(const RingView& view, std::vector<Activity>& open, Ticks time, Ticks patience);
  Ticks last_update() const { return last_poll_; }

 private:
  // Notes which threads have recorded anything since the last poll.
  void poll(const RingView& view, Ticks time);

  struct Thread {
    std::uint32_t slot = 0;
    std::uint64_t written = 0;
    Ticks last_event = 0;
    Ticks last_unowned_op = 0;
    Ticks last_seen = 0;  // with a slot or an open range
    Ticks last_outside_loop = 0;
  };

  std::unordered_map<std::uint32_t, Thread> threads_;
  Ticks last_poll_ = 0;
};

}  // namespace contprof
