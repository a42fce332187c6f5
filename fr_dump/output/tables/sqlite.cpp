#include "fr_dump/output/tables/sqlite.h"

#include "fr_dump/output/tables/fill.h"
#include "fr_dump/output/tables/sql_schema.h"

namespace contprof {

void write_sqlite(std::span<Process> processes, const ExportOptions& /*options*/, Output& output) {
  tables::Database database;
  database.execute(tables::create_tables_and_views());
  tables::fill(database, processes, tables::TableSet().set());
  for (const tables::Index& index : tables::all_indexes()) database.execute(index.create);
  database.move_to(output);
}

}  // namespace contprof
