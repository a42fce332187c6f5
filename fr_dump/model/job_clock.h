// A JobClock puts the recordings of a distributed job on rank 0's clock. One alone keeps its own.
// A process has one offset throughout, so a time that is taken from it and turned back is the same.
#pragma once

#include <tuple>

#include "dump/recording_info.h"
#include "fr_dump/model/recording.h"

namespace contprof {

class JobClock {
 public:
  struct Shift {
    std::int64_t ns = 0;
    std::int64_t error_ns = -1;  // -1 if it is not known, and then there is no shift
  };

  JobClock() = default;
  explicit JobClock(std::span<const Recording> recordings);
  explicit JobClock(const std::vector<const RecordingInfo*>& recordings);

  // Add it to one of the recording's times to get the job's.
  Shift shift_of(const RecordingInfo& info) const;
  // These shift by whole units of a dump's time, so that a cut at the result can be saved.
  Period to_job(const RecordingInfo& info, Period own) const {
    return own.shifted(whole_shift(info));
  }
  Period to_own(const RecordingInfo& info, Period time) const {
    return time.shifted(-whole_shift(info));
  }
  // This is for people, and empty outside a distributed job.
  std::string note_on(const RecordingInfo& info) const;
  // No shifted time is earlier.
  std::int64_t begin_ns() const { return begin_ns_; }

 private:
  using ProcessKey = std::tuple<std::string, std::uint32_t, std::uint32_t>;  // host, pid and rank

  std::int64_t whole_shift(const RecordingInfo& info) const;

  bool has_ranks_ = false;
  std::map<ProcessKey, Shift> by_process_;
  std::map<std::string, Shift> by_host_;  // for helpers, which measure none
  std::int64_t begin_ns_ = INT64_MAX;
};

}  // namespace contprof
