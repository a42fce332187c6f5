// A Database is a SQLite database in a temporary file. The functions after it give the tables as
// SQL.
#pragma once

#include <sqlite3.h>

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "dump/output.h"
#include "fr_dump/model/recording.h"
#include "fr_dump/output/common/exporter.h"
#include "fr_dump/output/tables/schema.h"

namespace contprof::tables {

struct Finalize {
  void operator()(sqlite3_stmt* statement) const { sqlite3_finalize(statement); }
};
using Statement = std::unique_ptr<sqlite3_stmt, Finalize>;

std::string_view text_at(sqlite3_stmt* statement, int column);

// Its file has no name, so nothing is left however the program ends.
class Database {
 public:
  Database();

  sqlite3* handle() const { return handle_.get(); }
  void execute(const std::string& sql);
  Statement prepare(const std::string& sql);
  // Whether there is a row.
  bool step(sqlite3_stmt* statement);
  // Throws for SQLite's latest error.
  [[noreturn]] void fail() const;
  // Uses the database up.
  void move_to(Output& output);

 private:
  struct Close {
    void operator()(sqlite3* handle) const { sqlite3_close_v2(handle); }
  };

  std::string folder_;
  FileDescriptor file_;
  std::unique_ptr<sqlite3, Close> handle_;
};

// The tables as SQL statements.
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

// Inserts the rows of these tables.
void fill(Database& database, std::span<Recording> processes, const ExportOptions& options,
          TableSet wanted);

}  // namespace contprof::tables
