#pragma once

#include <span>

#include "fr_dump/model/recording.h"
#include "fr_dump/output/tables/database.h"
#include "fr_dump/output/tables/schema.h"

namespace contprof::tables {

// Inserts the rows of these tables.
void fill(Database& database, std::span<Process> processes, TableSet wanted);

}  // namespace contprof::tables
