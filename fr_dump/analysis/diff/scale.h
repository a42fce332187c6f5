// How many events one that was recorded under max_overhead stands for.
#pragma once

#include "fr_dump/analysis/stats/budget_gaps.h"

namespace contprof::diff {

// As a set of periods.
views::Gaps time_in_spans(Process& process);

// A budget leaves few gaps where there are few ops. So the busy time, which is that in spans and
// steps, is scaled apart from the rest.
class Scale {
 public:
  Scale() = default;
  // `spans` must outlive it.
  Scale(const views::Gaps& gaps, const views::Gaps& spans, Period time, double share_of_steps);

  double at(std::int64_t ns) const;
  // For a figure by step.
  double in_steps() const { return in_steps_; }
  bool sees_any() const { return sees_any_; }

 private:
  const views::Gaps* spans_ = nullptr;
  double in_spans_ = 1;
  double elsewhere_ = 1;
  double in_steps_ = 1;
  bool sees_any_ = true;
};

}  // namespace contprof::diff
