#include "base/text.h"
#include "fr_dump/output/tables/row.h"
#include "fr_dump/output/tables/writers.h"

namespace contprof::tables {
namespace {

class CsvWriter final : public RowSink {
 public:
  CsvWriter(Output& output, bool is_terminal) : output_(output), is_terminal_(is_terminal) {
    for (const Column column : event_columns()) {
      columns_.push_back(spec_of(column));
      text_.append(columns_.back().name) += ',';
    }
    end_line();
  }

  void add(Table table, const Row& row) override {
    if (!holds_events(table)) return;
    for (const ColumnSpec& column : columns_) {
      const Cell& cell = row[column.column];
      if (!cell.is_null) append(column, cell);
      text_ += ',';
    }
    end_line();
    constexpr std::size_t kFlushAt = std::size_t{256} << 10;
    if (text_.size() >= kFlushAt) flush();
  }

  void flush() {
    output_.write(text_);
    text_.clear();
  }

 private:
  void append(const ColumnSpec& column, const Cell& cell) {
    if (column.type == Type::kJson) return append_json(cell.text);
    if (column.type != Type::kText) return append_decimal(text_, cell.integer);
    // Readers that guess the dialect from the first lines then know of quotes.
    const Quotes quotes = column.column == Column::kName ? Quotes::kAlways : Quotes::kIfNeeded;
    is_terminal_ ? append_csv_text(text_, printable(cell.text), quotes)
                 : append_csv_text(text_, cell.text, quotes);
  }

  // A spreadsheet that splits at semicolons sees no quotes in mid-line, so a formula could follow.
  void append_json(std::string_view json) {
    if (json.find(';') == std::string_view::npos) {
      return append_csv_text(text_, json, Quotes::kIfNeeded);
    }
    std::string escaped;
    for (const char& c : json) escaped += c == ';' ? "\\u003b" : std::string_view(&c, 1);
    append_csv_text(text_, escaped, Quotes::kIfNeeded);
  }

  void end_line() {
    text_.back() = '\r';
    text_ += '\n';
  }

  Output& output_;
  bool is_terminal_;
  std::vector<ColumnSpec> columns_;
  std::string text_;
};

}  // namespace

void write_csv(std::span<Recording> processes, const ExportOptions& options, Output& output) {
  TableSet of_events;
  for (const TableSpec& spec : all_tables()) {
    of_events[index_of(spec.table)] = holds_events(spec.table);
  }
  CsvWriter writer(output, options.to_terminal);
  const bool omits_gaps = read_rows(processes, options, of_events, writer);
  writer.flush();
  if (omits_gaps)
    options.warn(
        "the recording has gaps, in which matches may be missing; --category gap lists them");
}

void write_csv_for_excel(std::span<Recording> processes, const ExportOptions& options,
                         Output& output) {
  output.write("\ufeff");
  write_csv(processes, options, output);
}

}  // namespace contprof::tables
