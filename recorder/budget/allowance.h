// An Allowance decides when detail can be afforded. Time earns credit, at the budget less what
// cannot be switched off, and detail spends it. A slice ends when the credit is gone, and a gap
// when there is enough for another, so a slice that went on too long is made up for. Shares are of
// one core. It has no clock of its own.
#pragma once

#include <atomic>
#include <cstdint>

#include "base/clock.h"

namespace contprof::budget {

class Allowance {
 public:
  // What happened since the last call. Costs are in ticks.
  struct Spent {
    Ticks elapsed = 0;
    double always_on = 0;
    double detail = 0;
  };
  struct Plan {
    bool is_on = true;
    Ticks next_poll = 0;  // from now
  };

  // Credit and debt carry over.
  void set_budget(double share);
  // A gap lasts at least about `shortest_gap`.
  Plan plan(const Spent& spent, bool is_on, Ticks shortest_gap);

  // What the sampler can have: more, if detail needs little.
  double share_for_stacks() const;
  // These two are of the last few seconds.
  double always_on_share() const { return recent_.elapsed > 0 ? share_of(recent_.always_on) : 0; }
  double detail_share() const { return recent_.elapsed > 0 ? share_of(recent_.detail) : 0; }

 private:
  double share_of(double cost) const { return cost / static_cast<double>(recent_.elapsed); }
  void remember(const Spent& spent);

  double budget_ = 0;
  double credit_ = 0;
  double share_while_on_ = 0;
  Spent recent_;
};

// The share of a core that the sampler may take, or 0 for any.
inline std::atomic<double> sampler_allowance{0};

// Stacks stay on under a budget, but at the full rate they alone can exceed it. So the sampler
// times itself, and leaves out rounds. For its thread only.
class SampleStride {
 public:
  explicit SampleStride(Ticks period) : period_(period) {}

  // After a round: in how many periods the next is due at the earliest.
  std::uint32_t next();

 private:
  Ticks period_;
  std::uint32_t rounds_ = 0;
  Ticks cpu_before_ = 0;
  double round_cost_ = 0;
};

}  // namespace contprof::budget
