#include "fr_dump/output/tables/database.h"
#include "fr_dump/output/tables/row.h"
#include "fr_dump/output/tables/writers.h"

namespace contprof::tables {
namespace {

class Inserter final : public RowSink {
 public:
  explicit Inserter(Database& database) : database_(database) {
    for (const TableSpec& table : all_tables()) {
      Insert& insert = inserts_[index_of(table.table)];
      insert.statement = database.prepare(insert_into(table));
      for (const Column column : table.columns) insert.columns.push_back(spec_of(column));
    }
  }

  void add(Table table, const Row& row) override {
    const Insert& insert = inserts_[index_of(table)];
    sqlite3_stmt* statement = insert.statement.get();
    int position = 0;
    for (const ColumnSpec& column : insert.columns) {
      if (bind(statement, ++position, column.type, row[column.column]) != SQLITE_OK)
        database_.fail();
    }
    database_.step(statement);
    sqlite3_reset(statement);
  }

 private:
  struct Insert {
    Statement statement;
    std::vector<ColumnSpec> columns;
  };

  static int bind(sqlite3_stmt* statement, int position, Type type, const Cell& cell) {
    if (cell.is_null) return sqlite3_bind_null(statement, position);
    if (type == Type::kReal) return sqlite3_bind_double(statement, position, cell.real);
    if (type != Type::kText && type != Type::kJson)
      return sqlite3_bind_int64(statement, position, cell.integer);
    return sqlite3_bind_text(statement, position, cell.text.data(),
                             static_cast<int>(cell.text.size()), SQLITE_STATIC);
  }

  Database& database_;
  std::array<Insert, kTableCount> inserts_;
};

}  // namespace

void fill(Database& database, std::span<Recording> processes, const ExportOptions& options,
          TableSet wanted) {
  database.execute("BEGIN");
  Inserter inserter(database);
  read_rows(processes, options, wanted, inserter);
  database.execute("COMMIT");
}

void write_sqlite(std::span<Recording> processes, const ExportOptions& options, Output& output) {
  Database database;
  database.execute(create_tables_and_views());
  fill(database, processes, options, TableSet().set());
  for (const Index& index : all_indexes()) database.execute(index.create);
  database.move_to(output);
}

}  // namespace contprof::tables
