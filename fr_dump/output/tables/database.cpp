#include "fr_dump/output/tables/database.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <stdexcept>

namespace contprof::tables {
namespace {

// The one that SQLite chooses for sorting.
std::string folder_for_scratch() {
  for (const char* folder : std::initializer_list<const char*>{
           std::getenv("SQLITE_TMPDIR"), std::getenv("TMPDIR"), "/var/tmp", "/usr/tmp", "/tmp"}) {
    std::error_code error;
    if (folder != nullptr && std::filesystem::is_directory(folder, error) &&
        access(folder, W_OK | X_OK) == 0) {
      return std::filesystem::absolute(folder);
    }
  }
  return std::filesystem::current_path();
}

[[noreturn]] void fail_in(const std::string& folder, const std::string& cause) {
  throw std::runtime_error("cannot build the database in " + folder + ": " + cause +
                           "; set TMPDIR to a folder with more room, or select fewer events");
}

class SignalsHeld {
 public:
  SignalsHeld() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before_);
  }
  SignalsHeld(const SignalsHeld&) = delete;
  SignalsHeld& operator=(const SignalsHeld&) = delete;
  ~SignalsHeld() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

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

std::string_view text_at(sqlite3_stmt* statement, int column) {
  const auto* text = reinterpret_cast<const char*>(sqlite3_column_text(statement, column));
  if (text == nullptr) return {};
  return {text, static_cast<std::size_t>(sqlite3_column_bytes(statement, column))};
}

Database::Database() : folder_(folder_for_scratch()) {
  sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);  // which takes a lock for each allocation
  std::string path = folder_ + "/.contprof-XXXXXX";
  int status = SQLITE_OK;
  {
    // SQLite opens files only by name.
    const SignalsHeld held;
    file_ = FileDescriptor(mkostemp(path.data(), O_CLOEXEC));
    if (!file_) fail_in(folder_, error_text(errno));
    sqlite3* handle = nullptr;
    status = sqlite3_open_v2(path.c_str(), &handle, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX,
                             "unix-none");
    handle_.reset(handle);
    unlink(path.c_str());
  }
  if (status != SQLITE_OK) fail();
  execute(
      "PRAGMA page_size = 8192; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;"
      "PRAGMA locking_mode = EXCLUSIVE; PRAGMA cache_size = -32768; PRAGMA temp_store = FILE");
}

void Database::execute(const std::string& sql) {
  if (sqlite3_exec(handle(), sql.c_str(), nullptr, nullptr, nullptr) != SQLITE_OK) fail();
}

Statement Database::prepare(const std::string& sql) {
  sqlite3_stmt* statement = nullptr;
  if (sqlite3_prepare_v2(handle(), sql.c_str(), -1, &statement, nullptr) != SQLITE_OK) fail();
  return Statement(statement);
}

bool Database::step(sqlite3_stmt* statement) {  // NOLINT(readability-make-member-function-const)
  const int status = sqlite3_step(statement);
  if (status != SQLITE_ROW && status != SQLITE_DONE) fail();
  return status == SQLITE_ROW;
}

void Database::fail() const {
  const int code = sqlite3_errcode(handle());
  const std::string message = sqlite3_errmsg(handle());
  if (code == SQLITE_FULL || code == SQLITE_IOERR || code == SQLITE_CANTOPEN) {
    fail_in(folder_, message);
  }
  throw std::runtime_error("SQLite failed: " + message);
}

void Database::move_to(Output& output) {
  handle_.reset();
  std::string buffer(std::size_t{1} << 20, '\0');
  for (off_t at = 0;;) {
    const ssize_t size = pread(file_.get(), buffer.data(), buffer.size(), at);
    if (size < 0) fail_in(folder_, error_text(errno));
    if (size == 0) return;
    // Where it can, so that the disk need not hold the database twice.
    static_cast<void>(fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, at, size));
    output.write({buffer.data(), static_cast<std::size_t>(size)});
    at += size;
  }
}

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
