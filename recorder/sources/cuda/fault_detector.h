// A FaultDetector notices the two ways in which CUPTI is known to stop giving GPU work with no
// error.
#pragma once

#include <cstdint>
#include <string_view>

namespace contprof::cuda {

// How many records of each sort CUPTI has delivered.
struct RecordCounts {
  std::uint64_t timed_work = 0;
  std::uint64_t untimed_work = 0;
  std::uint64_t graph_launches = 0;
  std::uint64_t graph_work = 0;
};

class FaultDetector {
 public:
  // Takes what has come since the last call, twice a second. Returns how many more graph
  // launches have turned out to be lost.
  std::uint64_t update(const RecordCounts& counts);
  // Empty while all is well.
  std::string_view fault() const;

 private:
  RecordCounts unchecked_;  // too few to tell by, so far
  bool gives_no_times_ = false;
  int rounds_without_graph_work_ = 0;
  std::uint64_t unanswered_launches_ = 0;
};

}  // namespace contprof::cuda
