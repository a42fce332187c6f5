#pragma once

#include <span>

#include "dump/output.h"
#include "fr_dump/model/job_clock.h"
#include "fr_dump/model/recording.h"
#include "fr_dump/output/common/options.h"

namespace contprof {

// Chrome's trace event JSON, with the categories and argument names of torch.profiler's.
void write_chrome(std::span<Process> processes, const ExportOptions& options, Output& output);
// One process alone, but on the clock and from the starting time that it shares with others.
void write_chrome_of_one(const JobClock& clock, Process& one, Output& output);

}  // namespace contprof
