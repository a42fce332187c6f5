#pragma once

#include <span>

#include "dump/output.h"
#include "fr_dump/model/recording.h"
#include "fr_dump/output/common/options.h"

namespace contprof {

// A dump again, which is how a cut is saved. Several processes give a merged file.
void write_frd(std::span<Process> processes, const ExportOptions& options, Output& output);

}  // namespace contprof
