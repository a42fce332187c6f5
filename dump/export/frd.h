#pragma once

#include <span>

#include "dump/export/options.h"
#include "dump/output.h"
#include "dump/process.h"

namespace contprof {

// A dump again, which is how a cut is saved. Several processes give a merged file.
void write_frd(std::span<Process> processes, const ExportOptions& options, Output& output);

}  // namespace contprof
