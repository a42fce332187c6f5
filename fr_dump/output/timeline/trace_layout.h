#pragma once

#include <span>
#include <string>

#include "fr_dump/model/job_clock.h"
#include "fr_dump/model/recording.h"
#include "fr_dump/output/timeline/trace_writer.h"

namespace contprof {

// Gives `out` all the events and tracks of these processes, from clock.begin_ns(). Returns a JSON
// object that describes the recordings, with their triggers and losses.
std::string lay_out_trace(std::span<Process> processes, const JobClock& clock, TraceWriter& out);

}  // namespace contprof
