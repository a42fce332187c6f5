// A Row is one line of any table, and a RowSink is where rows go.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "fr_dump/model/recording.h"
#include "fr_dump/output/common/exporter.h"
#include "fr_dump/output/tables/schema.h"
#include "recorder/event.h"

namespace contprof::tables {

// The column's type says which member counts.
struct Cell {
  bool is_null = true;
  std::int64_t integer = 0;
  double real = 0;
  std::string_view text;  // valid UTF-8
};

// A cell for every column there is. Each keeps its value until it is set again.
class Row {
 public:
  const Cell& operator[](Column column) const { return cells_[index_of(column)]; }

  void clear(Column column) { cells_[index_of(column)].is_null = true; }
  void set(Column column, std::int64_t integer) { filled(column).integer = integer; }
  void set_real(Column column, std::optional<double> real);
  // Does not copy the text, unless it has to mend it.
  void set_text(Column column, std::string_view text);
  void set_text_of(Column column, std::int64_t number);
  void set_json(Column column, std::string_view json) { filled(column).text = json; }

 private:
  Cell& filled(Column column) {
    Cell& cell = cells_[index_of(column)];
    cell.is_null = false;
    return cell;
  }

  std::array<Cell, kColumnCount> cells_;
  std::array<std::string, kColumnCount> owned_;
};

class RowSink {
 public:
  RowSink() = default;
  RowSink(const RowSink&) = delete;
  RowSink& operator=(const RowSink&) = delete;
  virtual ~RowSink() = default;

  // The row has the table's columns and `dump`, and that of an event all those of `events` too.
  virtual void add(Table table, const Row& row) = 0;
};

// Gives the rows of the wanted tables, as the events come, with a job's ranks on one clock.
// Returns whether a filter has left out the row of a gap that could hide a match.
bool read_rows(std::span<Recording> processes, const ExportOptions& options, TableSet wanted,
               RowSink& sink);

enum class Quotes : std::uint8_t { kIfNeeded, kAlways };

// A field of RFC 4180. Text that a spreadsheet would take for a formula gets a ' in front.
void append_csv_text(std::string& out, std::string_view text, Quotes quotes);
void append_decimal(std::string& out, std::int64_t number);

}  // namespace contprof::tables
