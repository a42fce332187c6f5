// The tables as SQL statements.
#pragma once

#include <string>
#include <vector>

#include "fr_dump/output/tables/schema.h"

namespace contprof::tables {

struct Index {
  Table table;
  Column column;
  std::string name;
  std::string create;
};

std::string create_tables_and_views();
// They are quicker to make once the rows are in.
std::vector<Index> all_indexes();
// With a parameter for each of its columns.
std::string insert_into(const TableSpec& table);

}  // namespace contprof::tables
