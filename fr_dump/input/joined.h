// This joins dumps of one process that overlap in time into one recording, in which no event comes
// twice.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "fr_dump/model/recording.h"

namespace contprof {

struct JoinedRecording {
  Recording* last;                 // one of those given
  std::optional<Recording> whole;  // if it takes over from others

  Recording& process() { return whole ? *whole : *last; }
};

// In the order given. Cuts and streams are never joined.
std::vector<JoinedRecording> join_overlapping(std::span<Recording> processes);

}  // namespace contprof
