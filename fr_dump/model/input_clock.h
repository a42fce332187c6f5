#pragma once

#include <map>
#include <string>
#include <vector>

#include "fr_dump/model/coverage.h"

namespace contprof {

// The clock that selections go by: rank 0's if the input has several processes of a distributed
// job, as in their timeline and tables, and otherwise each process's own. A process has one offset
// throughout, so a time that is taken from it and turned back is the same.
class InputClock {
 public:
  InputClock() = default;
  explicit InputClock(const std::vector<RecordingInfo>& headers);

  std::int64_t from_own(const RecordingInfo& process, std::int64_t ns) const;
  Period from_own(const RecordingInfo& process, Period time) const;
  std::int64_t to_own(const RecordingInfo& process, std::int64_t ns) const;
  Period to_own(const RecordingInfo& process, Period time) const;
  // As to_own(), for a cut: an open end stays open, and a dump can store the edges.
  Period range_for(const RecordingInfo& process, Period range) const;

 private:
  std::int64_t shift_of(const RecordingInfo& process) const;

  std::map<std::pair<std::string, std::uint32_t>, std::int64_t> shifts_;  // by host and pid
};

}  // namespace contprof
