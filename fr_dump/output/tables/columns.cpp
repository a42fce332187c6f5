#include <algorithm>

#include "base/string_map.h"
#include "dump/json.h"
#include "fr_dump/output/tables/row.h"
#include "fr_dump/output/tables/writers.h"

namespace contprof::tables {
namespace {

// By Type.
constexpr std::array<std::string_view, 6> kTypeNames{"integer", "optional", "real",
                                                     "flag",    "text",     "json"};

std::vector<Column> with_dump(std::span<const Column> columns) {
  std::vector<Column> all(columns.begin(), columns.end());
  if (all.back() != Column::kDump) all.push_back(Column::kDump);
  return all;
}

template <typename T>
void add_buffer(Json& json, std::string_view key, std::span<const T> items, std::string& body) {
  json.key(key).open('[').value(body.size()).value(items.size_bytes()).close(']');
  body.append(reinterpret_cast<const char*>(items.data()), items.size_bytes());
  body.resize((body.size() + 7) / 8 * 8);
}

class ColumnBuilder {
 public:
  explicit ColumnBuilder(Column column) : spec_(spec_of(column)) {}

  // Returns how many bytes of text a reader will need for it.
  std::size_t add(const Row& row) {
    const Cell& cell = row[spec_.column];
    if (rows_ % 8 == 0) valid_.push_back(0);
    valid_.back() |= (cell.is_null ? 0 : 1) << (rows_++ % 8);
    nulls_ += cell.is_null ? 1 : 0;
    if (spec_.type == Type::kText || spec_.type == Type::kJson) return add_text(cell);
    spec_.type == Type::kReal ? reals_.push_back(cell.real) : integers_.push_back(cell.integer);
    return 0;
  }

  void write(Json& json, std::string& body) {
    json.key(spec_.name).open('{');
    if (nulls_ == rows_) {
      json.key("all").raw("null");
    } else if (nulls_ == 0 && ids_.size() == 1) {
      json.field("all", text_);
    } else if (nulls_ == 0 && !integers_.empty() &&
               std::equal(integers_.begin() + 1, integers_.end(), integers_.begin())) {
      json.field("all", integers_.front());
    } else {
      write_buffers(json, body);
    }
    json.close('}');
    *this = ColumnBuilder(spec_.column);
  }

 private:
  std::size_t add_text(const Cell& cell) {
    const std::size_t before = text_.size();
    if (!cell.is_null && (ids_.empty() || cell.text != word(last_id_))) {
      last_id_ = find_or_make(ids_, cell.text, [&] {
        text_ += cell.text;
        offsets_.push_back(static_cast<std::int32_t>(text_.size()));
        return static_cast<std::int32_t>(ids_.size());
      });
    }
    indexes_.push_back(last_id_);
    return spec_.type == Type::kJson && !cell.is_null ? cell.text.size() : text_.size() - before;
  }

  std::string_view word(std::int32_t id) const {
    return std::string_view(text_).substr(offsets_[id], offsets_[id + 1] - offsets_[id]);
  }

  void write_buffers(Json& json, std::string& body) const {
    if (nulls_ != 0) add_buffer<std::uint8_t>(json, "valid", valid_, body);
    if (!integers_.empty()) return add_buffer<std::int64_t>(json, "values", integers_, body);
    if (!reals_.empty()) return add_buffer<double>(json, "values", reals_, body);
    add_buffer<std::int32_t>(json, "values", indexes_, body);
    add_buffer<std::int32_t>(json, "offsets", offsets_, body);
    add_buffer<char>(json, "text", text_, body);
  }

  ColumnSpec spec_;
  std::size_t rows_ = 0;
  std::size_t nulls_ = 0;
  std::vector<std::uint8_t> valid_;
  std::vector<std::int64_t> integers_;
  std::vector<double> reals_;
  std::vector<std::int32_t> indexes_;
  std::vector<std::int32_t> offsets_{0};
  std::string text_;
  StringMap<std::int32_t> ids_;
  std::int32_t last_id_ = 0;
};

class ColumnWriter final : public RowSink {
 public:
  explicit ColumnWriter(Output& output) : output_(output) {
    for (const TableSpec& table : all_tables()) {
      Batch& batch = batches_[index_of(table.table)];
      batch.name = table.name;
      for (const Column column : with_dump(table.columns)) batch.columns.emplace_back(column);
      for (const Column column : event_columns()) {
        if (holds_events(table.table) && !table.has(column)) batch.columns.emplace_back(column);
      }
    }
    write_schema();
  }

  void add(Table table, const Row& row) override {
    constexpr std::size_t kMostRows = 65'536;
    constexpr std::size_t kMostTextBytes = std::size_t{4} << 20;
    Batch& batch = batches_[index_of(table)];
    for (ColumnBuilder& column : batch.columns) batch.text_bytes += column.add(row);
    if (++batch.rows == kMostRows || batch.text_bytes > kMostTextBytes) write(batch);
  }

  void finish() {
    for (Batch& batch : batches_) {
      if (batch.rows != 0) write(batch);
    }
    output_.write("end\n");
  }

 private:
  struct Batch {
    std::string_view name;
    std::vector<ColumnBuilder> columns;
    std::size_t rows = 0;
    std::size_t text_bytes = 0;
  };

  static void add_types(Json& json, std::string_view table, std::span<const Column> columns) {
    json.key(table).open('{');
    for (const Column column : with_dump(columns)) {
      json.field(spec_of(column).name, kTypeNames[index_of(spec_of(column).type)]);
    }
    json.close('}');
  }

  void write_schema() {
    std::string line;
    Json json(line);
    json.open('{').field("version", CONTPROF_VERSION).key("tables").open('{');
    add_types(json, "events", event_columns());
    for (const TableSpec& table : all_tables()) add_types(json, table.name, table.columns);
    json.close('}').key("of_events").open('[');
    for (const TableSpec& table : all_tables()) {
      if (holds_events(table.table)) json.value(table.name);
    }
    json.close(']').close('}');
    output_.write(line + '\n');
  }

  void write(Batch& batch) {
    std::string line;
    Json json(line);
    body_.clear();
    json.open('{').field("table", batch.name).field("rows", batch.rows).key("columns").open('{');
    for (ColumnBuilder& column : batch.columns) column.write(json, body_);
    json.close('}').field("size", body_.size()).close('}');
    output_.write(line + '\n');
    output_.write(body_);
    batch.rows = batch.text_bytes = 0;
  }

  Output& output_;
  std::array<Batch, kTableCount> batches_;
  std::string body_;
};

}  // namespace

void write_columns(std::span<Recording> processes, const ExportOptions& options, Output& output) {
  ColumnWriter writer(output);
  read_rows(processes, options, TableSet().set(), writer);
  writer.finish();
}

}  // namespace contprof::tables
