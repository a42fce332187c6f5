// Says why a span was slow, or which rank holds up a job.
#pragma once

#include <span>
#include <string>

#include "dump/explain/explanation.h"
#include "dump/process.h"

namespace contprof {

// Explains the span with that id; if it is empty, the one that triggered, or else the slowest.
// Throws std::runtime_error if no span has the id.
Explanation explain_processes(std::span<Process> processes, const std::string& request);

}  // namespace contprof
