#include "fr_dump/output/tables/sql_schema.h"

#include <fmt/core.h>

namespace contprof::tables {
namespace {

// As in Nsight Systems, a mark has no end, and the types are those of a mark, a range of push and
// pop, and a range of start and end.
constexpr std::string_view kNvtxView = R"(CREATE VIEW NVTX_EVENTS
  (start, "end", text, eventType, globalTid, rank, pid, tid) AS
SELECT start_ns, end_ns, name, 59 + overlapping, pid << 24 | tid, rank, pid, tid FROM spans
UNION ALL
SELECT start_ns, NULL, name, 34, pid << 24 | tid, rank, pid, tid FROM marks;
)";

std::string_view declared_type(const ColumnSpec& column) {
  if (column.column == Column::kId) return "INTEGER PRIMARY KEY";
  if (column.type == Type::kReal) return "REAL";
  return column.type == Type::kText || column.type == Type::kJson ? "TEXT" : "INTEGER";
}

// SQLite keeps the comments, for `.schema` to show.
std::string create_table(const TableSpec& table) {
  std::string sql = fmt::format("CREATE TABLE {} (\n", table.name);
  for (const Column column : table.columns) {
    const ColumnSpec& spec = spec_of(column);
    sql += fmt::format("  {} {}{}{}{}\n", spec.name, declared_type(spec),
                       column == table.columns.back() ? "" : ",",
                       spec.meaning.empty() ? "" : "  -- ", spec.meaning);
  }
  return sql + ");\n";
}

std::string value_in(const TableSpec& table, Column column) {
  if (table.has(column)) return std::string(spec_of(column).name);
  if (column == Column::kCategory) return fmt::format("'{}'", table.category);
  if (column == Column::kKind) return fmt::format("'{}'", table.kind);
  return "NULL";
}

template <typename Spell>
std::string list_of(std::span<const Column> columns, Spell spell) {
  std::string list;
  for (const Column column : columns) list.append(list.empty() ? "" : ", ").append(spell(column));
  return list;
}

std::string create_events_view() {
  std::string selects;
  for (const TableSpec& table : all_tables()) {
    if (!holds_events(table.table)) continue;
    const auto value = [&table](Column column) { return value_in(table, column); };
    selects += fmt::format("{}\nSELECT {} FROM {}", selects.empty() ? "" : "\nUNION ALL",
                           list_of(event_columns(), value), table.name);
  }
  const auto name = [](Column column) { return spec_of(column).name; };
  return fmt::format("CREATE VIEW events\n  ({}) AS{};\n", list_of(event_columns(), name), selects);
}

}  // namespace

std::string create_tables_and_views() {
  std::string sql;
  for (const TableSpec& table : all_tables()) sql += create_table(table);
  return sql.append(create_events_view()).append(kNvtxView);
}

std::vector<Index> all_indexes() {
  std::vector<Index> indexes;
  for (const TableSpec& table : all_tables()) {
    for (const Column column : table.indexed) {
      const std::string name = fmt::format("{}_by_{}", table.name, spec_of(column).name);
      // The index alone then gives time by name.
      const bool with_duration = column == Column::kName && table.has(Column::kDuration);
      indexes.push_back({table.table, column, name,
                         fmt::format("CREATE INDEX {} ON {} ({}{})", name, table.name,
                                     spec_of(column).name, with_duration ? ", duration_ns" : "")});
    }
  }
  return indexes;
}

std::string insert_into(const TableSpec& table) {
  return fmt::format("INSERT INTO {} VALUES ({})", table.name,
                     list_of(table.columns, [](Column /*column*/) { return "?"; }));
}

}  // namespace contprof::tables
