// A ForkMeter measures the private memory of forked children that have no ring, since they have had
// no event. Only a walk of a child's page tables tells that, so the walks get 0.5% of the time.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <set>

#include "base/clock.h"

namespace contprof {

class ForkMeter {
 public:
  struct Totals {
    std::int64_t bytes = 0;
    std::int64_t copied = 0;  // from pages that they had shared
  };

  // It sees the children of the main thread, and leaves out the `recorded` ones.
  Totals read(const std::set<pid_t>& recorded);

 private:
  struct Child {
    std::int64_t first_anonymous = 0;
    std::uint64_t faults = 0;  // at the last walk
    Totals totals{};
  };

  std::map<pid_t, Child> children_;
  Ticks due_ = 0;
};

}  // namespace contprof
