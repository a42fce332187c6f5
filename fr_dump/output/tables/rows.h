#pragma once

#include <span>

#include "fr_dump/model/recording.h"
#include "fr_dump/output/tables/row.h"

namespace contprof::tables {

// Gives the rows of the wanted tables, as the events come, with a job's ranks on one clock.
// Returns whether a filter has left out the row of a gap that could hide a match.
bool read_rows(std::span<Process> processes, TableSet wanted, RowSink& sink);

}  // namespace contprof::tables
