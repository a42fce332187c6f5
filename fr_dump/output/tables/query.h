// `fr-dump --sql`.
#pragma once

#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "dump/output.h"
#include "fr_dump/model/recording.h"
#include "fr_dump/output/tables/result_writer.h"
#include "fr_dump/output/tables/schema.h"

namespace contprof::tables {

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
  void run(std::span<Process> processes, ResultStyle style, Output& output);

 private:
  void find_what_it_reads();

  std::string sql_;
  std::unique_ptr<Database> database_;
  TableSet read_;
  std::vector<std::string> make_indexes_;
};

}  // namespace contprof::tables
