// Finds the healthy ranges that one is to be compared with.
#pragma once

#include <string>
#include <vector>

#include "fr_dump/analysis/explain/slow_span/survey.h"

namespace contprof::causes {

struct Case {
  Category category = Category::kSpan;
  std::string name;
  Range slow;
  std::vector<Range> peers;  // typical ones, the nearest in time first
  std::size_t peer_count = 0;
  std::size_t slow_too = 0;  // others that were over the limit
  double usual_ms = 0;
  double spread_ms = 0;  // a robust standard deviation
  std::string likeness;
  std::string unlikeness;  // if no peer is of its size: "tokens=512 against a usual 16"
  bool is_first = false;   // of its name

  double extra_ms() const { return slow.ms() - usual_ms; }
  // Whether it is slower than its peers by this much, and by more than they differ.
  bool stands_out(double least_ms) const;
};

// Ranges over the limit, if there is one, are not healthy.
Case case_of(const Chosen& chosen, double limit_ms = 0);

}  // namespace contprof::causes
