#pragma once

#include <span>

#include "dump/export/options.h"
#include "dump/output.h"
#include "dump/process.h"

namespace contprof {

// Perfetto's own format, with the slices, tracks and times of the Chrome trace.
void write_perfetto(std::span<Process> processes, const ExportOptions& options, Output& output);

}  // namespace contprof
