#include "fr_dump/output/tables/query.h"

#include <strings.h>

#include <set>

#include "fr_dump/output/tables/database.h"

namespace contprof::tables {
namespace {

std::string list_tables() {
  std::string text = "the tables are events, NVTX_EVENTS";
  for (const TableSpec& table : all_tables()) text.append(", ").append(table.name);
  return text;
}

[[noreturn]] void refuse(const std::string& cause) {
  throw BadQuery("--sql: " + cause + "; " + list_tables() +
                 "; for a table's columns, try --sql 'pragma table_info(events)'");
}

bool only_describes(const char* pragma) {
  for (const char* harmless : {"table_info", "table_xinfo", "table_list", "index_list",
                               "index_info", "function_list", "compile_options"}) {
    if (strcasecmp(pragma, harmless) == 0) return true;
  }
  return false;
}

// These count as reading for sqlite3_stmt_readonly, and a pragma can act as it is parsed.
int authorize(void* /*context*/, int action, const char* first, const char* /*second*/,
              const char* /*database*/, const char* /*view*/) {
  const bool is_refused = action == SQLITE_ATTACH || action == SQLITE_DETACH ||
                          action == SQLITE_TRANSACTION || action == SQLITE_SAVEPOINT ||
                          (action == SQLITE_PRAGMA && !only_describes(first));
  return is_refused ? SQLITE_DENY : SQLITE_OK;
}

class OnlyReading {
 public:
  explicit OnlyReading(Database& database) : handle_(database.handle()) {
    sqlite3_db_config(handle_, SQLITE_DBCONFIG_ENABLE_LOAD_EXTENSION, 0, nullptr);
    sqlite3_db_config(handle_, SQLITE_DBCONFIG_ENABLE_FTS3_TOKENIZER, 0, nullptr);
    sqlite3_set_authorizer(handle_, authorize, nullptr);
  }
  OnlyReading(const OnlyReading&) = delete;
  OnlyReading& operator=(const OnlyReading&) = delete;
  ~OnlyReading() { sqlite3_set_authorizer(handle_, nullptr, nullptr); }

  Statement prepare(const std::string& sql) const {
    const std::string must_read = "the query may only read, as SELECT does";
    sqlite3_stmt* first = nullptr;
    const char* rest = nullptr;
    const int status = sqlite3_prepare_v2(handle_, sql.c_str(), -1, &first, &rest);
    Statement statement(first);
    if (status != SQLITE_OK) refuse(status == SQLITE_AUTH ? must_read : sqlite3_errmsg(handle_));
    if (!statement) refuse("the query is empty");
    if (sqlite3_stmt_readonly(first) == 0 || sqlite3_column_count(first) == 0) refuse(must_read);
    if (sqlite3_bind_parameter_count(first) != 0) {
      refuse("the query has a parameter, such as ? or $NAME; write its value in its place");
    }
    sqlite3_stmt* second = nullptr;
    const int rest_status = sqlite3_prepare_v2(handle_, rest, -1, &second, nullptr);
    if (Statement(second) || rest_status != SQLITE_OK) refuse("give one statement, not several");
    return statement;
  }

 private:
  sqlite3* handle_;
};

// EXPLAIN cannot stand before a semicolon.
std::string without_empty_statements(std::string sql) {
  for (;;) {
    sql.erase(0, sql.find_first_not_of("; \t\r\n\f"));
    const bool is_line_comment = sql.starts_with("--");
    if (!is_line_comment && !sql.starts_with("/*")) return sql;
    const std::size_t end = sql.find(is_line_comment ? "\n" : "*/", 2);
    if (end == std::string::npos) return sql;
    sql.erase(0, end + (is_line_comment ? 1 : 2));
  }
}

// The program that SQLite compiles names each by its first page. The authorizer would miss a table
// that only USING refers to.
std::set<std::string, std::less<>> tables_and_indexes_in(const std::string& sql,
                                                         Database& database) {
  std::set<std::int64_t> pages;
  const Statement program = database.prepare("EXPLAIN " + without_empty_statements(sql));
  while (database.step(program.get())) {
    const std::string_view opcode = text_at(program.get(), 1);
    if (opcode == "OpenRead" || opcode == "ReopenIdx")
      pages.insert(sqlite3_column_int64(program.get(), 3));
  }
  std::set<std::string, std::less<>> names;
  const Statement schema = database.prepare("SELECT rootpage, name, tbl_name FROM sqlite_master");
  while (database.step(schema.get())) {
    if (!pages.contains(sqlite3_column_int64(schema.get(), 0))) continue;
    names.emplace(text_at(schema.get(), 1));
    names.emplace(text_at(schema.get(), 2));
  }
  return names;
}

}  // namespace

Query::Query(std::string sql) : sql_(std::move(sql)), database_(std::make_unique<Database>()) {
  database_->execute(create_tables_and_views());
  for (const Index& index : all_indexes()) {
    // One query is quicker without these, and SQLite makes its own for a join by name.
    if (index.column != Column::kName) database_->execute(index.create);
  }
  const bool runs = sqlite3_stmt_isexplain(OnlyReading(*database_).prepare(sql_).get()) == 0;
  if (runs) find_what_it_reads();
}

Query::~Query() = default;

void Query::find_what_it_reads() {
  const auto names = tables_and_indexes_in(sql_, *database_);
  for (const TableSpec& table : all_tables())
    read_[index_of(table.table)] = names.contains(table.name);
  for (const Index& index : all_indexes()) {
    if (!read_[index_of(index.table)]) continue;
    database_->execute("DROP INDEX IF EXISTS " + index.name);
    if (names.contains(index.name)) make_indexes_.push_back(index.create);
  }
}

void Query::run(std::span<Recording> processes, const ExportOptions& options, ResultStyle style,
                Output& output) {
  if (read_.any()) fill(*database_, processes, options, read_);
  for (const std::string& create : make_indexes_) database_->execute(create);

  const OnlyReading reading(*database_);
  const Statement statement = reading.prepare(sql_);
  const std::unique_ptr<ResultWriter> writer = make_result_writer(style, statement.get(), output);
  int status = SQLITE_OK;
  while ((status = sqlite3_step(statement.get())) == SQLITE_ROW) writer->add_row();
  if (status == SQLITE_ERROR || status == SQLITE_AUTH || status == SQLITE_MISMATCH ||
      status == SQLITE_TOOBIG) {
    throw BadQuery(std::string("--sql: ") + sqlite3_errmsg(database_->handle()));
  }
  if (status != SQLITE_DONE) database_->fail();
  writer->finish();
}

}  // namespace contprof::tables
