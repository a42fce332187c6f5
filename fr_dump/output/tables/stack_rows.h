#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "base/string_map.h"
#include "fr_dump/output/tables/row.h"

namespace contprof::tables {

// Numbers stacks, and writes each new one to `stacks` and `frames`.
class StackRows {
 public:
  StackRows(RowSink& sink, TableSet wanted) : sink_(sink), wanted_(wanted) {}

  // Sets the row's stack_id, and its function, file and line to the innermost frame's.
  void describe(const Event& event, Row& row);
  // A stack that comes again gets a new id.
  void forget();

 private:
  void write(const Event& event, Row& row);

  RowSink& sink_;
  TableSet wanted_;
  StringMap<std::int64_t> ids_;
  std::size_t bytes_ = 0;
  std::int64_t last_id_ = 0;
  std::string key_;
};

}  // namespace contprof::tables
