#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "fr_dump/model/recording.h"

namespace contprof {

// Puts the recordings of a distributed job on rank 0's clock. One alone keeps its own.
class JobClock {
 public:
  struct Shift {
    std::int64_t ns = 0;
    std::int64_t error_ns = -1;  // -1 if it is not known, and then there is no shift
  };

  explicit JobClock(std::span<const Process> processes);
  explicit JobClock(const std::vector<const RecordingInfo*>& recordings);

  Shift shift_of(const RecordingInfo& info) const;
  // For people. Empty outside a distributed job.
  std::string note_on(const RecordingInfo& info) const;
  // No shifted time is earlier.
  std::int64_t begin_ns() const { return begin_ns_; }

 private:
  bool has_ranks_ = false;
  std::map<std::string, Shift> by_host_;  // for helpers, which measure none
  std::int64_t begin_ns_ = INT64_MAX;
};

}  // namespace contprof
