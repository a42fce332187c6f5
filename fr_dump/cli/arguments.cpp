#include "fr_dump/cli/arguments.h"

#include <unistd.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <climits>

#include "fr_dump/cli/output_file.h"
#include "fr_dump/cli/terminal.h"
#include "fr_dump/select/selection.h"

namespace contprof::cli {
namespace {

constexpr const char* kExamples = R"(Examples
  Look:
    fr-dump                                    summarise the newest incident
    fr-dump DUMP.frd --explain                 say what went wrong
    fr-dump job.log --explain                  name the rank at fault; - is stdin
    fr-dump --pid 1234                         dump a hung or killed process
    fr-dump DUMP.frd --open                    its timeline in the Perfetto UI
  Convert:
    fr-dump DUMP.frd -o report.html            a page for a ticket
    fr-dump A.frd B.frd -o trace.pftrace       one timeline of several processes
    fr-dump DIR -o incident.frd                one file for a whole job
    fr-dump DIR --per-rank -o traces           for HolisticTraceAnalysis
  Cut down:
    fr-dump DUMP.frd --around 2s -o near.json
    fr-dump DUMP.frd --request 7f3a --open
    fr-dump STREAM --since 03:12 --until 03:13 -o minute.frd
    fr-dump DIR --rank 0,3 --category kernel --name '*gemm*' --to csv
    fr-dump huge.pt.trace.json.gz --max-size 200MB -o fits.json
  Compare and query:
    fr-dump --diff before.frd after.frd
    fr-dump BUCKET --incidents                 every host's incidents, by cause
    fr-dump DUMP.frd --sql 'select name, count(*) from events group by 1'

Exit status: 0 done, 1 unreadable input or failed output, 2 wrong usage.)";

// What is typed, but not kept as it is.
struct TypedValues {
  std::optional<std::string> to;
  std::optional<std::string> since;
  std::optional<std::string> until;
  std::optional<std::string> last;
  std::optional<std::string> max_size;
  std::optional<std::string> sql;
  std::optional<std::string> weight;
  bool columns = false;
};

CLI::Option* add_value(CLI::App& app, const std::string& name, std::optional<std::string>& value,
                       const std::string& type, const std::string& help) {
  const auto keep = [&value](const CLI::results_t& given) { return value = given.front(), true; };
  return app.add_option(name, keep, help)->type_name(type);
}

// Each time that it is given it takes one value, so an INPUT can follow.
CLI::Option* add_list(CLI::App& app, const std::string& name, std::vector<std::string>& values,
                      const std::string& type, const std::string& help) {
  const auto keep = [&values](const CLI::results_t& given) { return values = given, true; };
  return app.add_option(name, keep, help)->type_name(type)->take_all();
}

void add_input_options(CLI::App& app, Arguments& arguments) {
  app.option_defaults()->group("Input");
  auto* pid = app.add_option("--pid", arguments.pid,
                             "Read the ring of a running, stopped or killed process")
                  ->type_name("PID")
                  ->check(CLI::Range(1, INT_MAX).description(""));
  app.add_flag("--job", arguments.whole_job, "With --pid: all the processes of its job")
      ->needs(pid);
  app.add_option("--ring-dir", arguments.ring_dir, "Also look here for dead processes' rings")
      ->type_name("DIR");
}

void add_selecting_options(CLI::App& app, select::Selection& selection, TypedValues& typed) {
  app.option_defaults()->group("Selecting");
  auto* since = add_value(app, "--since", typed.since, "TIME",
                          "From 03:12, 2026-03-04T03:12:30Z, an epoch number, or\n"
                          "an offset from the trigger such as -30s");
  auto* until = add_value(app, "--until", typed.until, "TIME", "Up to this time");
  auto* last =
      add_value(app, "--last", typed.last, "DURATION", "This much, up to the end or --until")
          ->excludes(since);
  add_value(app, "--around", selection.around, "DURATION",
            "The trigger and its slow span, or --request, and this\nmuch on each side")
      ->excludes(since, until, last);
  add_value(app, "--request", selection.request, "ID",
            "The span with this id or trace id, and what belongs to\n"
            "it. With --explain or --to html: the span to explain");
  add_list(app, "--rank", selection.ranks, "LIST", "Ranks, such as 0,2-3");
  add_list(app, "--thread", selection.threads, "LIST",
           "Threads by id or name, with their GPU work");
  add_list(app, "--category", selection.categories, "LIST", "Such as op,span or cpu_op,kernel");
  add_list(app, "--name", selection.names, "LIST", "Names, with wildcards: 'aten::*mm'");
  add_value(app, "--min-duration", selection.min_duration, "DURATION", "At least this long: 50us");
}

void add_command_options(CLI::App& app, Arguments& arguments, TypedValues& typed) {
  app.option_defaults()->group("Instead of the summary");
  auto* to = add_value(app, "--to", typed.to, "FORMAT", "Convert to one of:\n" + format_names());
  auto* list = app.add_flag("--list", arguments.list, "List rings, and the dumps in INPUT folders")
                   ->excludes(to, "--pid");
  auto* explain = app.add_flag("--explain", arguments.explain, "Say why it died, hangs or was slow")
                      ->excludes(to, list);
  auto* diff = app.add_flag("--diff", arguments.diff, "Compare two INPUTs by op and kernel")
                   ->excludes(to, list, explain, "--pid");
  auto* open = app.add_flag("--open", arguments.open, "Serve the trace to the Perfetto UI")
                   ->excludes(list, explain, diff);
  auto* per_rank = app.add_flag("--per-rank", arguments.per_rank,
                                "Write a Chrome trace of each rank into the folder -o")
                       ->excludes(list, explain, diff, open);
  auto* attachment = add_value(app, "--attachment", arguments.attachment, "NAME",
                               "Give a dump's copy of torch's flight recorder, such\nas torch_gloo")
                         ->excludes(to, list, explain, diff, open, per_rank, "--pid");
  add_value(app, "--sql", typed.sql, "QUERY", "Run one query on tables such as events and kernels")
      ->excludes(list, explain, diff, open, per_rank, attachment);
  auto* incidents = app.add_flag("--incidents", arguments.incidents,
                                 "List and count the incidents in INPUT folders")
                        ->excludes(list, explain, diff, open, per_rank, attachment, "--pid");
  add_value(app, "--report-incident", arguments.incident_to_report, "FILE", "")->group("");
  app.add_flag("--columns", typed.columns)->group("");
  for (CLI::Option* option : app.get_options()) {
    if (option->get_group() == "Selecting") option->excludes(attachment, incidents);
  }

  app.option_defaults()->group("Output");
  app.add_option("-o,--output", arguments.output,
                 "Write here, or - for stdout. The name tells the format,\nand .gz gzips it")
      ->type_name("FILE")
      ->excludes(open);
  app.add_flag("--json", arguments.json, "Give JSON instead of text")
      ->excludes(to, open, per_rank, attachment);
  app.add_flag("--full", arguments.full,
               "In the summary: every process, with its stacks and top ops")
      ->excludes(to, list, explain, diff, open, per_rank, attachment);
  add_value(app, "--max-size", typed.max_size, "SIZE",
            "Drop the shortest slices far from the trigger until\nthe output fits: 200MB")
      ->excludes(per_rank);
  add_value(app, "--weight", typed.weight, "TIME",
            "What folded adds up, and pprof shows first:\n" + weight_names());
  app.add_option_function<int>(
         "--port", [&arguments](int port) { arguments.port = static_cast<std::uint16_t>(port); },
         "With --open: listen here, not on 9001; 0 is any")
      ->type_name("PORT")
      ->check(CLI::Range(0, UINT16_MAX).description(""))
      ->needs(open);
}

// Which flags exclude which would fill the page, and an error says so when it matters.
class BriefHelp final : public CLI::Formatter {
 public:
  std::string make_option_opts(const CLI::Option* option) const override {
    const bool has_value =
        option->get_type_size() != 0 && option->nonpositional() && option->get_expected_min() != 0;
    return has_value ? " " + option->get_type_name() : "";
  }
};

void settle(Arguments& arguments, const TypedValues& typed) {
  arguments.range = select::TimeRange(typed.since, typed.until, typed.last);
  arguments.selection.check();
  arguments.options.request = arguments.selection.request.value_or("");
  arguments.options.warn = warn;
  arguments.options.to_terminal = names_stdout(arguments.output) && isatty(STDOUT_FILENO) != 0;
  if (typed.weight) arguments.options.weight = weight_named(*typed.weight);
  if (arguments.diff && arguments.inputs.size() != 2) {
    throw UsageError("--diff takes two recordings, as in: fr-dump --diff before.frd after.frd");
  }
  if (typed.sql) {
    choose_query(*typed.sql, typed.to.value_or(""), arguments);
  } else {
    arguments.format = typed.columns ? columns_format() : choose_format(typed.to, arguments);
  }
  if (arguments.incidents && arguments.format != nullptr && !typed.sql && !typed.columns &&
      arguments.format->name != "sqlite") {
    throw UsageError("--incidents gives text, --json, --sql or --to sqlite");
  }
  if (typed.max_size) {
    arguments.max_size = *typed.max_size;
    arguments.max_bytes = select::parse_size_flag("--max-size", *typed.max_size);
    check_fitting(arguments);
  }
}

}  // namespace

std::optional<Arguments> parse_arguments(int argc, char** argv) {
  Arguments arguments;
  TypedValues typed;
  CLI::App app("Shows what contprof dumps and torch.profiler traces hold, or converts them.",
               "fr-dump");
  app.formatter(std::make_shared<BriefHelp>());
  app.get_formatter()->column_width(27);
  app.footer(kExamples);
  app.set_version_flag("--version", "fr-dump " CONTPROF_VERSION);
  app.add_option("INPUT", arguments.inputs,
                 "Dumps, traces, a stream's folder, or a folder for its\n"
                 "newest incident. Default: $CONTPROF_DUMP_DIR, or\ncontprof-dumps");
  add_input_options(app, arguments);
  add_selecting_options(app, arguments.selection, typed);
  add_command_options(app, arguments, typed);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() != 0) throw UsageError(error.what());
    app.exit(error);
    return std::nullopt;
  }
  settle(arguments, typed);
  return arguments;
}

}  // namespace contprof::cli
