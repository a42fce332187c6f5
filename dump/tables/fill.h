#pragma once

#include <span>

#include "dump/process.h"
#include "dump/tables/database.h"
#include "dump/tables/schema.h"

namespace contprof::tables {

// Inserts the rows of these tables.
void fill(Database& database, std::span<Process> processes, TableSet wanted);

}  // namespace contprof::tables
