// Shows the result of a query.
#pragma once

#include <cstdint>
#include <memory>

#include "dump/output.h"

struct sqlite3_stmt;

namespace contprof::tables {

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

}  // namespace contprof::tables
