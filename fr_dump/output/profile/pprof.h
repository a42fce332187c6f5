#pragma once

#include <span>

#include "dump/output.h"
#include "fr_dump/model/recording.h"
#include "fr_dump/output/common/options.h"

namespace contprof {

// pprof's profile.proto, gzipped, with every weight as a sample type.
void write_pprof(std::span<Process> processes, const ExportOptions& options, Output& output);

}  // namespace contprof
