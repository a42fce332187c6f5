// The flags that give the tables in ways other than --to.
#pragma once

#include <string>

#include "fr_dump/cli/arguments.h"

namespace contprof::cli {

// Checks the query, and makes its result the format. `to` is what --to said.
void choose_query(const std::string& sql, const std::string& to, Arguments& arguments);
// For contprof.load().
const ExportFormat* columns_format();

}  // namespace contprof::cli
