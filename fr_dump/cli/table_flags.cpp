#include "fr_dump/cli/table_flags.h"

#include "fr_dump/output/tables/columns.h"
#include "fr_dump/output/tables/query.h"

namespace contprof::cli {
namespace {

using tables::ResultStyle;

template <ResultStyle kStyle>
void write_query_result(std::span<Process> processes, const ExportOptions& options,
                        Output& output) {
  options.query->run(processes, kStyle, output);
}

template <ResultStyle kStyle>
constexpr ExportFormat kQueryFormat{"sql", "", write_query_result<kStyle>, "it has the result"};

}  // namespace

void choose_query(const std::string& sql, const std::string& to, Arguments& arguments) {
  if (!to.empty() && to != "csv") throw UsageError("--sql gives only --to csv, or --json");
  arguments.options.query = std::make_shared<tables::Query>(sql);
  const std::string& file = arguments.output;
  for (const std::string_view other : {".db", ".sqlite", ".sqlite3", ".frd", ".parquet"}) {
    if (!file.ends_with(other)) continue;
    throw UsageError("--sql writes only CSV or JSON; give -o a .csv or .json name");
  }
  const bool is_named_json = file.ends_with(".json") || file.ends_with(".json.gz");
  if (to.empty() && (arguments.json || is_named_json)) {
    arguments.format = &kQueryFormat<ResultStyle::kJson>;
  } else if (to.empty() && arguments.options.to_terminal) {
    arguments.format = &kQueryFormat<ResultStyle::kAligned>;
  } else if (arguments.options.to_terminal) {
    arguments.format = &kQueryFormat<ResultStyle::kPrintableCsv>;
  } else {
    arguments.format = &kQueryFormat<ResultStyle::kCsv>;
  }
}

const ExportFormat* columns_format() {
  static constexpr ExportFormat kColumns{"columns", "", write_columns, "it is for contprof.load()"};
  return &kColumns;
}

}  // namespace contprof::cli
