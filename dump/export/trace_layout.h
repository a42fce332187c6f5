#pragma once

#include <span>
#include <string>

#include "dump/export/job_clock.h"
#include "dump/export/trace_writer.h"
#include "dump/process.h"

namespace contprof {

// Gives `out` all the events and tracks of these processes, from clock.begin_ns(). Returns a JSON
// object that describes the recordings, with their triggers and losses.
std::string lay_out_trace(std::span<Process> processes, const JobClock& clock, TraceWriter& out);

}  // namespace contprof
