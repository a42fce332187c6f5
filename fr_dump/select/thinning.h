// A Thinning ranks events for --max-size: by how long they are, and how near to the trouble.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "fr_dump/model/job_clock.h"
#include "fr_dump/model/recording.h"

namespace contprof::select {

// What a recording is about, on the input's clock.
struct Focus {
  Period time;    // the trigger and its slow span, or a request
  Period moment;  // of no length

  static Focus of_trigger(const RecordingInfo& info, const JobClock& clock);
};

// An event's level never exceeds that of one around it, so no parent goes before its child.
class Thinning {
 public:
  // Reads every process once.
  Thinning(std::span<Recording> processes, const JobClock& clock, Focus focus);

  // Level 0 keeps all. The last keeps only the slow span and what is around it.
  std::size_t last_level() const { return kept_.size() - 1; }
  std::uint64_t kept_at(std::size_t level) const { return kept_[level]; }
  // The lowest that keeps at most this many events, or else the last.
  std::size_t level_for(double events) const;
  // What this level drops, for people.
  std::string dropped_at(std::size_t level) const;
  std::vector<Recording> thinned(std::size_t level, const std::string& left_out) const;

  class Scale;

 private:
  Scale scale_of(const RecordingInfo& info) const;

  std::span<Recording> processes_;
  const JobClock& clock_;
  Focus focus_;
  double reach_ns_ = 0;  // the farthest that any event is from the focus
  std::vector<std::uint64_t> kept_;
};

}  // namespace contprof::select
