#pragma once

#include <span>

#include "dump/export/options.h"
#include "dump/output.h"
#include "dump/process.h"

namespace contprof {

// pprof's profile.proto, gzipped, with every weight as a sample type.
void write_pprof(std::span<Process> processes, const ExportOptions& options, Output& output);

}  // namespace contprof
