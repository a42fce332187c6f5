#pragma once

#include <span>

#include "dump/export/options.h"
#include "dump/output.h"
#include "dump/process.h"

namespace contprof {

// One process as a dump again, which is how a cut is saved.
void write_frd(std::span<Process> processes, const ExportOptions& options, Output& output);

}  // namespace contprof
