// Says why a span was slow, or which rank holds up a job.
#pragma once

#include <span>
#include <stdexcept>
#include <string>

#include "fr_dump/analysis/explain/common/explanation.h"
#include "fr_dump/model/recording.h"

namespace contprof {

struct NoSuchRequest : std::runtime_error {
  using std::runtime_error::runtime_error;
};

bool is_hang(const Explanation& of_job);

// Explains the span with that id; if it is empty, the one that triggered, or else the slowest.
// Throws NoSuchRequest.
Explanation explain_processes(std::span<Process> processes, const std::string& request);
// The same, given the verdict on the job that the processes belong to.
Explanation explain_processes(std::span<Process> processes, const std::string& request,
                              Explanation of_job);

}  // namespace contprof
