#pragma once

#include <cstdint>
#include <vector>

#include "fr_dump/analysis/stats/budget_gaps.h"
#include "fr_dump/model/recording.h"

namespace contprof::views {

constexpr double in_ms(std::int64_t ns) { return static_cast<double>(ns) / 1e6; }

// The time for which a recording has every event. Totals over any more of it would count the long
// ops and miss the short ones.
struct CoveredTime {
  Period window;              // what the recording is about
  std::vector<Period> whole;  // in order, and apart
  // False if the detail lane holds none of the window. `whole` is then the overview's.
  bool has_detail = true;
  double share_within_budget = 1;  // of the window: what max_overhead did not leave out

  static CoveredTime of(const StoredSource& source);

  void leave_out(const Gaps& gaps);
  void give_up_before(std::int64_t ns);

  std::int64_t ns_within(std::int64_t begin_ns, std::int64_t end_ns) const;
  bool touches(std::int64_t begin_ns, std::int64_t end_ns) const;
  // All time in which short events may be missing, also outside the window.
  std::vector<Period> holes() const;
};

}  // namespace contprof::views
