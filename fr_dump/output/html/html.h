#pragma once

#include <span>

#include "dump/output.h"
#include "fr_dump/model/recording.h"
#include "fr_dump/output/common/options.h"

namespace contprof {

// One page of under 5 MB that needs nothing else.
void write_html(std::span<Process> processes, const ExportOptions& options, Output& output);

}  // namespace contprof
