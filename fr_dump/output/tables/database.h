// A SQLite database in a temporary file.
#pragma once

#include <sqlite3.h>

#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>

#include "base/file.h"
#include "dump/output.h"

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

}  // namespace contprof::tables
