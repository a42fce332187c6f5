// The times in which max_overhead left out ops, or kernels: the long ones too.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "fr_dump/model/recording.h"

namespace contprof::views {

class Gaps {
 public:
  // In any order, and then finish().
  void add(Period time);
  void finish();

  // In order, and apart.
  const std::vector<Period>& periods() const { return periods_; }
  // The part of `time` that is in no gap, from 0 to 1.
  double recorded_share(Period time) const;
  std::vector<Period> taken_out_of(const std::vector<Period>& whole) const;

 private:
  std::vector<Period> periods_;
};

// An old CUPTI stays on while ops are off, so each has its own.
struct BudgetGaps {
  Gaps of_ops;
  Gaps of_kernels;

  bool any() const { return !of_ops.periods().empty() || !of_kernels.periods().empty(); }

  static BudgetGaps read(StoredSource& source);
  static BudgetGaps read(Process& process);
};

bool is_op_gap(const Event& event);
// Such as "12%" or "0.4%", and never "100%" for less.
std::string share_text(double share);

}  // namespace contprof::views
