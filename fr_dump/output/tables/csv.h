#pragma once

#include <span>

#include "dump/output.h"
#include "fr_dump/model/recording.h"
#include "fr_dump/output/common/options.h"

namespace contprof {

// The table `events`.
void write_csv(std::span<Process> processes, const ExportOptions& options, Output& output);
// The same after a byte-order mark, without which Excel does not take it for UTF-8, and with which
// many programs misread the first column's name.
void write_csv_for_excel(std::span<Process> processes, const ExportOptions& options,
                         Output& output);

}  // namespace contprof
