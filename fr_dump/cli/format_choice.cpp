#include <algorithm>

#include "base/quantities.h"
#include "fr_dump/cli/arguments.h"
#include "fr_dump/cli/output_file.h"
#include "fr_dump/output/tables/query.h"
#include "fr_dump/output/tables/writers.h"

namespace contprof::cli {
namespace {

template <typename Test>
std::string names_of_formats(Test test) {
  std::string names;
  for (const ExportFormat& format : export_formats()) {
    if (test(format)) names.append(names.empty() ? "" : ", ").append(format.name);
  }
  return names;
}

// The one with the longest extension that fits, so that .pb.gz and .pb can differ.
const ExportFormat* format_of_file(const std::string& name) {
  const std::string file = normalized(name);
  const ExportFormat* best = nullptr;
  std::size_t longest = 0;
  for (const ExportFormat& format : export_formats()) {
    for (std::string_view rest = format.extensions; !rest.empty();) {
      const std::string extension(rest.substr(0, rest.find(' ')));
      rest.remove_prefix(std::min(extension.size() + 1, rest.size()));
      const bool fits = file.ends_with(extension) || file.ends_with(extension + ".gz");
      if (!fits || extension.size() <= longest) continue;
      best = &format;
      longest = extension.size();
    }
  }
  return best;
}

// An extension such as json or pftrace will do too.
const ExportFormat* format_named(const std::string& name) {
  for (const ExportFormat& format : export_formats()) {
    if (normalized(name) == format.name) return &format;
  }
  const bool is_a_word = name.find('.') == std::string::npos;
  if (const ExportFormat* format = is_a_word ? format_of_file("." + name) : nullptr) return format;
  throw UsageError("there is no format '" + name + "'; give --to one of: " + format_names());
}

const ExportFormat* format_for_viewer(const std::optional<std::string>& to) {
  const ExportFormat* format = format_named(to.value_or("perfetto"));
  if (format->has(kTimeline)) return format;
  throw UsageError("--open takes --to perfetto or --to chrome");
}

using tables::ResultStyle;

template <ResultStyle kStyle>
void write_query_result(std::span<Recording> processes, const ExportOptions& options,
                        Output& output) {
  tables::Query(options.sql).run(processes, options, kStyle, output);
}

template <ResultStyle kStyle>
constexpr ExportFormat kQueryFormat{"sql", "", write_query_result<kStyle>, "it has the result"};

}  // namespace

std::string format_names() {
  return names_of_formats([](const ExportFormat&) { return true; });
}

const ExportFormat* choose_format(const std::optional<std::string>& to,
                                  const Arguments& arguments) {
  if (arguments.open) return format_for_viewer(to);
  if (arguments.per_rank) {
    if (names_stdout(arguments.output)) {
      throw UsageError("--per-rank writes several files; give -o a folder");
    }
    const ExportFormat* format = format_named(to.value_or("chrome"));
    if (format->name != "chrome") throw UsageError("--per-rank writes only --to chrome");
    return format;
  }
  if (to) return format_named(*to);
  if (names_stdout(arguments.output) || arguments.json || arguments.list || arguments.explain ||
      arguments.diff || arguments.attachment) {
    return nullptr;
  }
  if (const ExportFormat* format = format_of_file(arguments.output)) return format;
  if (normalized(arguments.output).ends_with(".txt")) return nullptr;
  throw UsageError("cannot tell the format from the output's name; give --to one of: " +
                   format_names());
}

std::string weight_names() {
  std::string names;
  for (const std::string_view name : kWeightNames)
    names.append(names.empty() ? "" : ", ").append(name);
  return names;
}

Weight weight_named(const std::string& name) {
  const auto* found = std::ranges::find(kWeightNames, normalized(name));
  if (found != kWeightNames.end()) return static_cast<Weight>(found - kWeightNames.begin());
  throw UsageError("--weight takes one of " + weight_names() + ", not '" + name + "'");
}

void check_fitting(const Arguments& arguments) {
  if (arguments.format != nullptr && arguments.format->has(kListsEvents)) return;
  throw UsageError(
      "--max-size drops events, so it is only for formats that list them; give --to one of: " +
      names_of_formats([](const ExportFormat& format) { return format.has(kListsEvents); }));
}

void choose_query(const std::string& sql, const std::string& to, Arguments& arguments) {
  if (!to.empty() && to != "csv") throw UsageError("--sql gives only --to csv, or --json");
  const tables::Query checked(arguments.options.sql = sql);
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
  static constexpr ExportFormat kColumns{"columns", "", tables::write_columns,
                                         "it is for contprof.load()"};
  return &kColumns;
}

}  // namespace contprof::cli
