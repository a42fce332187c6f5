#pragma once

#include <cstdint>

#include "base/clock.h"

namespace contprof {

// Keeps one rule from dumping the same trouble again and again.
class Cooldown {
 public:
  explicit Cooldown(Ticks period) : period_(period) {}

  // Even while cooling down it admits a much worse breach, and a first hang.
  bool admits(Ticks time, Ticks duration, bool is_hang) const;
  void note_dump(Ticks time, Ticks duration, bool is_hang);
  // The next hang is another one, unless it is usual for ranges to take that long.
  void note_hang_over() { dumped_hang_ = dumped_hang_ && doublings_ != 0; }
  // Takes how many ranges like the last dump's subject there were, and how many of them broke
  // the rule. True if most did, which doubles the cooldown.
  bool note_peers(std::uint64_t total, std::uint64_t breaching);

 private:
  bool is_cooling(Ticks time) const;

  Ticks period_;
  int doublings_ = 0;
  Ticks last_dump_ = -kNever;
  // Of the dumps since it was last cool.
  Ticks worst_ = 0;
  bool dumped_hang_ = false;
};

}  // namespace contprof
