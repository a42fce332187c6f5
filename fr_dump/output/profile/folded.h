#pragma once

#include <span>

#include "dump/output.h"
#include "fr_dump/model/recording.h"
#include "fr_dump/output/common/options.h"

namespace contprof {

// A line for each stack, as flame graph tools read: "thread;outer;inner NANOSECONDS".
void write_folded(std::span<Process> processes, const ExportOptions& options, Output& output);

}  // namespace contprof
