// A Query is what `fr-dump --sql` runs, and a ResultWriter shows its result.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "dump/output.h"
#include "fr_dump/model/recording.h"
#include "fr_dump/output/tables/database.h"
#include "fr_dump/output/tables/schema.h"

namespace contprof::tables {

// Shows the result of a query.
enum class ResultStyle : std::uint8_t { kAligned, kCsv, kPrintableCsv, kJson };

class ResultWriter {
 public:
  ResultWriter() = default;
  ResultWriter(const ResultWriter&) = delete;
  ResultWriter& operator=(const ResultWriter&) = delete;
  virtual ~ResultWriter() = default;

  // The row that the statement is at.
  virtual void add_row() = 0;
  virtual void finish() = 0;
};

std::unique_ptr<ResultWriter> make_result_writer(ResultStyle style, sqlite3_stmt* statement,
                                                 Output& output);

class Database;

struct BadQuery : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// One statement that only reads. Only the tables and indexes that it uses are built.
class Query {
 public:
  // Throws BadQuery, without any input.
  explicit Query(std::string sql);
  Query(const Query&) = delete;
  Query& operator=(const Query&) = delete;
  ~Query();

  // Once.
  void run(std::span<Recording> processes, const ExportOptions& options, ResultStyle style,
           Output& output);

 private:
  void find_what_it_reads();

  std::string sql_;
  std::unique_ptr<Database> database_;
  TableSet read_;
  std::vector<std::string> make_indexes_;
};

}  // namespace contprof::tables
