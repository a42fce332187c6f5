// An OpCost estimates what recording an op adds to the program's CPU time.
//
// Most of that is in torch and in the caches, where no timer of ours can reach. So it is measured
// as a benchmark would: the same thread's time for an op in a slice, less that in the next gap.
// One such pair says little, and a shared machine's speed can halve sooner than many add up. So a
// rule of thumb follows each slice's time for an op, and the pairs' median corrects it by a factor.
#pragma once

#include <array>
#include <cstddef>
#include <optional>

#include "base/clock.h"

namespace contprof::budget {

// What one thread did in a slice or a gap.
struct ThreadWork {
  double cpu_ns = 0;
  double events = 0;  // ops in a slice, and counts of the sampled callback in a gap
  double steps = 0;   // 0 unless it began and ended with one
};

class OpCost {
 public:
  // Shapes or memory make another observer, so a change drops all that was learnt.
  void set_has_notes(bool has_notes);
  void add_slice(Ticks time, const ThreadWork& slice);
  // `gap` follows `slice`.
  void add_pair(const ThreadWork& slice, const ThreadWork& gap, double ops_per_count);
  // Without gaps there are no slices, and the old ones may be of other work.
  void forget_old(Ticks time);

  double ns() const { return factor_ * rule_of_thumb_ns(); }
  // The standard error of the median. Nothing while there are too few pairs.
  std::optional<double> error_ns() const;

 private:
  static constexpr std::size_t kKept = 256;

  // Gaps that have too few counts to be taken singly.
  struct Pool {
    double recorded_ns = 0;  // what their ops would have taken in a slice
    double unrecorded_ns = 0;
    double counts = 0;
  };

  double rule_of_thumb_ns() const;
  void add_measurement(double added_ns);
  void forget();

  bool has_notes_ = false;
  double cpu_ns_per_op_ = 0;  // of the latest slices
  Ticks latest_ = 0;
  Pool pool_;
  std::array<double, kKept> factors_{};
  std::size_t measurements_ = 0;
  double factor_ = 1;
  std::optional<double> error_;
};

}  // namespace contprof::budget
