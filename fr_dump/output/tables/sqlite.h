#pragma once

#include <span>

#include "dump/output.h"
#include "fr_dump/model/recording.h"
#include "fr_dump/output/common/options.h"

namespace contprof {

void write_sqlite(std::span<Process> processes, const ExportOptions& options, Output& output);

}  // namespace contprof
