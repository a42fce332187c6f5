// Dumps of one process that overlap in time, as one recording in which no event comes twice.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "fr_dump/model/recording.h"

namespace contprof {

struct JoinedProcess {
  Process* last;                 // one of those given
  std::optional<Process> whole;  // if it takes over from others

  Process& process() { return whole ? *whole : *last; }
};

// In the order given. Cuts and streams are never joined.
std::vector<JoinedProcess> join_overlapping(std::span<Process> processes);

}  // namespace contprof
