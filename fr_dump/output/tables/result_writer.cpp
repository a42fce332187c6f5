#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <vector>

#include "base/text.h"
#include "dump/json.h"
#include "fr_dump/output/tables/database.h"
#include "fr_dump/output/tables/query.h"
#include "fr_dump/output/tables/row.h"

namespace contprof::tables {
namespace {

class BufferedResult : public ResultWriter {
 public:
  BufferedResult(sqlite3_stmt* statement, Output& output)
      : statement_(statement), columns_(sqlite3_column_count(statement)), output_(output) {}

  void finish() override { write_if_over(0); }

 protected:
  void write_if_over(std::size_t size = std::size_t{64} << 10) {
    if (text_.size() <= size) return;
    output_.write(text_);
    text_.clear();
  }

  std::string name(int column) const { return valid_utf8(sqlite3_column_name(statement_, column)); }
  int type(int column) const { return sqlite3_column_type(statement_, column); }
  bool is_number(int column) const {
    return type(column) == SQLITE_INTEGER || type(column) == SQLITE_FLOAT;
  }

  std::string spelled(int column) const {
    if (type(column) == SQLITE_FLOAT) {
      // SQLite's own text keeps only 15 digits.
      const std::string digits = fmt::format("{}", sqlite3_column_double(statement_, column));
      return digits.find_first_not_of("-0123456789") == std::string::npos ? digits + ".0" : digits;
    }
    if (type(column) != SQLITE_BLOB) return valid_utf8(text_at(statement_, column));
    std::string hex;
    for (const unsigned char byte : text_at(statement_, column)) hex += fmt::format("{:02x}", byte);
    return hex;
  }

  sqlite3_stmt* statement_;
  int columns_;
  std::string text_;

 private:
  Output& output_;
};

// Its lines end in \n alone, for the shell's sake.
class CsvResult final : public BufferedResult {
 public:
  CsvResult(sqlite3_stmt* statement, Output& output, bool is_terminal)
      : BufferedResult(statement, output), is_terminal_(is_terminal) {
    for (int column = 0; column < columns_; ++column) {
      append_csv_text(text_, name(column), Quotes::kIfNeeded);
      text_ += ',';
    }
    text_.back() = '\n';
  }

  void add_row() override {
    for (int column = 0; column < columns_; ++column) {
      if (is_number(column)) {
        text_ += spelled(column);
      } else if (type(column) != SQLITE_NULL || columns_ == 1) {  // readers skip an empty line
        const std::string text = spelled(column);
        append_csv_text(text_, is_terminal_ ? printable(text) : text, Quotes::kIfNeeded);
      }
      text_ += ',';
    }
    text_.back() = '\n';
    write_if_over();
  }

 private:
  bool is_terminal_;
};

class JsonResult final : public BufferedResult {
 public:
  JsonResult(sqlite3_stmt* statement, Output& output) : BufferedResult(statement, output) {
    // After a join, two columns can have one name.
    std::set<std::string> taken;
    for (int column = 0; column < columns_; ++column) {
      std::string key = name(column);
      for (int n = 1; !taken.insert(key).second; ++n) key = fmt::format("{}:{}", name(column), n);
      keys_.push_back(key);
    }
    json_.open('[');
  }

  void add_row() override {
    json_.open_line('{');
    for (int column = 0; column < columns_; ++column) {
      json_.key(keys_[column]);
      if (type(column) == SQLITE_NULL) {
        json_.raw("null");
      } else if (type(column) == SQLITE_INTEGER) {
        json_.value(sqlite3_column_int64(statement_, column));
      } else if (type(column) == SQLITE_FLOAT) {
        json_.value(sqlite3_column_double(statement_, column));
      } else {
        json_.value(spelled(column));
      }
    }
    json_.close('}');
    write_if_over();
  }

  void finish() override {
    text_ += "\n]\n";
    BufferedResult::finish();
  }

 private:
  Json json_{text_};
  std::vector<std::string> keys_;
};

// On a terminal, where an emoji takes two places. fmt knows that, but tells it only by padding.
std::size_t shown_width(std::string_view text) {
  const std::size_t room = 2 * text.size() + 1;
  return room - (fmt::formatted_size("{:{}}", text, room) - text.size());
}

// Rows come a page at a time, each with widths of its own, so that memory is bounded.
class AlignedResult final : public BufferedResult {
 public:
  using BufferedResult::BufferedResult;

  void add_row() override {
    constexpr std::size_t kRowsInPage = 10'000;
    constexpr std::size_t kBytesInPage = std::size_t{16} << 20;
    if (page_.size() > kRowsInPage || page_bytes_ > kBytesInPage) write_page();
    if (page_.empty()) begin_page();
    page_.emplace_back();
    for (int column = 0; column < columns_; ++column) {
      has_numbers_[column] = has_numbers_[column] || is_number(column);
      add_cell(column, type(column) == SQLITE_NULL ? "NULL" : spelled(column));
    }
  }

  void finish() override {
    if (page_.empty()) begin_page();
    write_page();
    BufferedResult::finish();
  }

 private:
  void begin_page() {
    widths_.assign(columns_, 1);
    has_numbers_.assign(columns_, false);
    page_.emplace_back();
    for (int column = 0; column < columns_; ++column) add_cell(column, name(column));
  }

  // A kernel's name can fill several lines, and would push the other columns out of sight.
  void add_cell(int column, std::string_view text) {
    constexpr std::size_t kWidest = 80;
    std::string cell = printable(text);
    const std::size_t width = shown_width(cell);
    if (width > kWidest && column + 1 < columns_) {
      cell = std::string(cut_utf8(cell, kWidest - 1)) + "…";
    }
    widths_[column] = std::max(widths_[column], std::min(width, kWidest));
    page_bytes_ += cell.size();
    page_.back().push_back(std::move(cell));
  }

  void write_page() {
    std::vector<std::string> rules;
    for (const std::size_t width : widths_) rules.emplace_back(width, '-');
    page_.insert(page_.begin() + 1, rules);
    for (const std::vector<std::string>& cells : page_) {
      for (int column = 0; column < columns_; ++column) {
        const std::size_t width = widths_[column];
        const std::size_t gap = width - std::min(width, shown_width(cells[column]));
        text_.append(has_numbers_[column] ? gap : 0, ' ').append(cells[column]);
        if (column + 1 < columns_) text_.append((has_numbers_[column] ? 0 : gap) + 2, ' ');
      }
      text_ += '\n';
      write_if_over();
    }
    page_.clear();
    page_bytes_ = 0;
  }

  std::vector<std::vector<std::string>> page_;  // the names, then the rows
  std::size_t page_bytes_ = 0;
  std::vector<std::size_t> widths_;
  std::vector<bool> has_numbers_;
};

}  // namespace

std::unique_ptr<ResultWriter> make_result_writer(ResultStyle style, sqlite3_stmt* statement,
                                                 Output& output) {
  if (style == ResultStyle::kJson) return std::make_unique<JsonResult>(statement, output);
  if (style == ResultStyle::kAligned) return std::make_unique<AlignedResult>(statement, output);
  return std::make_unique<CsvResult>(statement, output, style == ResultStyle::kPrintableCsv);
}

}  // namespace contprof::tables
