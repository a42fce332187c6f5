#include "dump/cli/arguments.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <climits>

#include "dump/cli/table_flags.h"
#include "dump/cli/terminal.h"

namespace contprof::cli {
namespace {

constexpr const char* kExamples = R"(Examples:
  fr-dump                                        summarise the newest incident
  fr-dump DUMP.frd --json                        the same, for scripts
  fr-dump DUMP.frd --to chrome -o trace.json.gz  a timeline for https://ui.perfetto.dev
  fr-dump A.frd B.frd -o trace.json.gz           one timeline of several processes
  fr-dump DIR --explain                          name the rank at fault in a distributed job
  fr-dump job.log --explain                      the same from its logs; - is stdin
  fr-dump DIR --per-rank -o traces               a trace of each, for HolisticTraceAnalysis
  fr-dump --sql 'select * from spans'            one query; --to sqlite keeps the tables
  fr-dump --pid 1234                             dump a hung or killed process
  fr-dump STREAM --since 03:12 --until 03:13     last night's minute, from a stream_dir

Exit status: 0 done, 1 unreadable input or failed output, 2 wrong usage.)";

std::string format_names() {
  std::string names;
  for (const ExportFormat& format : export_formats()) {
    names.append(names.empty() ? "" : ", ").append(format.name);
  }
  return names;
}

bool has_extension(std::string_view output, std::string_view extensions) {
  while (!extensions.empty()) {
    const std::string_view extension = extensions.substr(0, extensions.find(' '));
    if (output.ends_with(extension) || output.ends_with(std::string(extension) + ".gz"))
      return true;
    extensions.remove_prefix(std::min(extension.size() + 1, extensions.size()));
  }
  return false;
}

const ExportFormat* choose_format(const std::string& name, std::string_view output) {
  for (const ExportFormat& format : export_formats()) {
    if (name.empty() ? has_extension(output, format.extensions) : name == format.name)
      return &format;
  }
  throw UsageError((name.empty() ? "cannot tell the format from the output's name"
                                 : "there is no format '" + name + "'") +
                   "; give --to one of: " + format_names());
}

}  // namespace

std::optional<Arguments> parse_arguments(int argc, char** argv) {
  Arguments arguments;
  std::string format;
  CLI::App app("Shows what contprof dumps hold, or converts them.", "fr-dump");
  app.footer(kExamples);
  app.set_version_flag("--version", "fr-dump " CONTPROF_VERSION);
  app.add_option("INPUT", arguments.inputs,
                 "Dumps, a stream's folder, or a folder for its newest incident. Default: "
                 "$CONTPROF_DUMP_DIR or "
                 "contprof-dumps")
      ->type_name("");
  auto* to = app.add_option("--to", format, "Convert to: " + format_names())->type_name("FORMAT");
  app.add_option("-o,--output", arguments.output,
                 "Write here instead of stdout; gzipped if the name ends in .gz")
      ->type_name("FILE");
  app.add_flag("--json", arguments.json, "Give the summary as JSON")->excludes(to);
  auto* pid = app.add_option("--pid", arguments.pid,
                             "Read the ring of a running, stopped or killed process")
                  ->type_name("PID")
                  ->check(CLI::Range(1, INT_MAX).description(""));
  app.add_flag("--job", arguments.whole_job, "With --pid: all the processes of its job")
      ->needs(pid);
  app.add_flag("--list", arguments.list, "List rings, and the dumps in the INPUT folders")
      ->excludes(pid)
      ->excludes(to);
  app.add_option("--ring-dir", arguments.ring_dir, "Also look here for the rings of dead processes")
      ->type_name("DIR");
  std::optional<std::string> since;
  std::optional<std::string> until;
  std::optional<std::string> last;
  auto* begins = app.add_option("--since", since,
                                "Cut from this time: 03:12, 2026-03-04T03:12:30Z, an epoch number, "
                                "or an offset from the trigger such as -30s")
                     ->type_name("TIME");
  app.add_option("--until", until, "Cut up to this time")->type_name("TIME");
  app.add_option("--last", last, "Cut this much, such as 30s, up to the end or --until")
      ->type_name("DURATION")
      ->excludes(begins);
  auto* explain =
      app.add_flag("--explain", arguments.explain, "Say why it was slow, or which rank is at fault")
          ->excludes(to, "--list");
  app.add_option("--request", arguments.options.request, "The span with this id, not the trigger's")
      ->type_name("ID");
  std::string weight(kWeightNames.front());
  app.add_option("--weight", weight, "The time that folded gives, and pprof shows first")
      ->transform(CLI::IsMember(std::vector<std::string>(kWeightNames.begin(), kWeightNames.end()),
                                CLI::ignore_case));
  app.add_flag("--per-rank", arguments.per_rank,
               "Write a Chrome trace of each rank into the folder that -o names")
      ->excludes(explain, "--list", "--json");
  app.add_option("--attachment", arguments.attachment,
                 "Give one dump's copy of torch's flight recorder, such as torch_gloo")
      ->type_name("NAME")
      ->excludes(to, pid, explain, "--json", "--list", "--per-rank", "--since", "--until",
                 "--last");
  std::optional<std::string> sql;
  app.add_option("--sql", sql, "Run one query on the tables, such as events, ops and kernels")
      ->type_name("QUERY")
      ->excludes(explain, "--list", "--per-rank", "--attachment");
  const auto* columns = app.add_flag("--columns")->group("");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() != 0) throw UsageError(error.what());
    app.exit(error);
    return std::nullopt;
  }
  arguments.options.weight =
      static_cast<Weight>(std::ranges::find(kWeightNames, weight) - kWeightNames.begin());
  arguments.options.warn = [](const std::string& message) { tell("warning: " + message); };
  arguments.range = TypedRange(since, until, last);
  if (arguments.attachment) return arguments;
  const bool names_a_file = !arguments.output.empty() && arguments.output != "-";
  if (sql) {
    choose_query(*sql, format, arguments);
  } else if (columns->count() != 0) {
    arguments.format = columns_format();
  } else if (arguments.per_rank) {
    if (!names_a_file) throw UsageError("--per-rank writes several files; give -o a folder");
    if (!format.empty() && format != "chrome")
      throw UsageError("--per-rank writes only --to chrome");
    arguments.format = choose_format("chrome", {});
  } else if (to->count() != 0 ||
             (names_a_file && !arguments.json && !arguments.list && !arguments.explain)) {
    arguments.format = choose_format(format, arguments.output);
  }
  return arguments;
}

}  // namespace contprof::cli
