// A TraceProcess is a recording's place in a trace. Pids repeat between hosts and containers, and
// device numbers and correlation ids between processes, but in a trace each must be unique.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "fr_dump/model/job_clock.h"
#include "fr_dump/model/recording.h"
#include "fr_dump/output/timeline/trace_layout.h"

namespace contprof::timeline {

// Beyond any process's or thread's id, and those that Tracks makes up.
inline constexpr std::uint32_t kFirstMadeUpId = 1'000'000'000;

class TraceProcess {
 public:
  static std::vector<TraceProcess> place(std::span<const Recording> processes,
                                         const JobClock& clock);

  std::uint32_t pid() const { return pid_; }
  bool is_first() const { return position_ == 0; }
  bool is_alone() const { return next_id_ == nullptr; }
  void announce(TraceWriter& out) const;
  // Announces the device the first time.
  std::uint32_t device_pid(std::uint32_t device, TraceWriter& out);
  // `own` is below 2^33.
  std::uint64_t flow_id(std::uint64_t own) const { return position_ << 33 | own; }

 private:
  std::uint64_t sort_index() const;

  std::uint32_t pid_ = 0;
  std::uint64_t position_ = 0;
  std::uint64_t shown_at_ = 0;
  std::string name_;
  std::string clock_note_;
  std::shared_ptr<std::uint32_t> next_id_;  // for all in the trace to make ids from
  std::map<std::uint32_t, std::uint32_t> device_pids_;
};

}  // namespace contprof::timeline
