#pragma once

#include <span>

#include "dump/export/options.h"
#include "dump/output.h"
#include "dump/process.h"

namespace contprof {

void write_sqlite(std::span<Process> processes, const ExportOptions& options, Output& output);

}  // namespace contprof
