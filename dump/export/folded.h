#pragma once

#include <span>

#include "dump/export/options.h"
#include "dump/output.h"
#include "dump/process.h"

namespace contprof {

// A line for each stack, as flame graph tools read: "thread;outer;inner NANOSECONDS".
void write_folded(std::span<Process> processes, const ExportOptions& options, Output& output);

}  // namespace contprof
