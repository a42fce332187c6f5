#pragma once

#include <span>

#include "dump/export/options.h"
#include "dump/output.h"
#include "dump/process.h"

namespace contprof {

// One page of under 5 MB that needs nothing else.
void write_html(std::span<Process> processes, const ExportOptions& options, Output& output);

}  // namespace contprof
