#pragma once

#include <span>

#include "dump/output.h"
#include "fr_dump/model/recording.h"
#include "fr_dump/output/common/options.h"

namespace contprof {

// Perfetto's own format, with the slices, tracks and times of the Chrome trace.
void write_perfetto(std::span<Process> processes, const ExportOptions& options, Output& output);

}  // namespace contprof
