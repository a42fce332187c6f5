#include <unistd.h>

#include <csignal>
#include <system_error>

#include "dump/analysis/report.h"
#include "dump/cli/arguments.h"
#include "dump/cli/explain.h"
#include "dump/cli/files.h"
#include "dump/cli/listing.h"
#include "dump/cli/ranks.h"
#include "dump/cli/rings.h"
#include "dump/cli/terminal.h"
#include "dump/cut/process_files.h"
#include "dump/frd/attachments.h"
#include "dump/incident_files.h"
#include "dump/tables/query.h"
#include "recorder/text.h"

namespace contprof::cli {
namespace {

// The arguments that would choose the same again.
std::string words_for(const std::vector<std::string>& paths, const Arguments& arguments) {
  constexpr std::size_t kMostNamed = 8;
  const bool is_stream = StreamFileName::parse(std::string(base_name(paths.front()))).has_value();
  std::vector<std::string> words =
      paths.size() <= kMostNamed && !is_stream ? paths : arguments.inputs;
  if (words.empty()) words.push_back(default_dump_folder());
  std::string text;
  for (const std::string& word : words) text += (text.empty() ? "" : " ") + shell_quoted(word);
  return text;
}

void show(const std::vector<std::string>& paths, const Arguments& arguments) {
  ProcessFiles files(paths);
  std::optional<Period> range;
  if (arguments.range.is_given()) range = arguments.range.resolve([&] { return files.times(); });
  std::vector<Process> processes = files.processes(range);
  if (arguments.format != nullptr && !arguments.format->takes_several && processes.size() > 1) {
    throw UsageError("--to " + std::string(arguments.format->name) +
                     " holds one process, and this has " + std::to_string(processes.size()) +
                     "; name the files of one, such as " + files.pattern_for_one());
  }
  const auto output = open_output(arguments.per_rank ? "" : arguments.output, paths);
  if (arguments.per_rank) {
    for (const std::string& note : write_per_rank(processes, arguments.output)) tell(note);
  } else if (arguments.format != nullptr) {
    arguments.format->write(processes, arguments.options, *output);
  } else {
    ReportContext context{
        words_for(paths, arguments) + (range ? as_arguments(*range) : ""), {}, {}};
    context.explanation = explanation_for_summary(processes, arguments);
    if (paths.size() == 1) context.rest_of_incident = rest_of_incident(paths.front());
    (arguments.json ? write_json_report : write_text_report)(processes, context, *output);
  }
  output->finish();
  for (const std::string& warning : files.warnings()) tell("warning: " + warning);
  for (const Process& process : processes) {
    for (const std::string& warning : process.warnings()) {
      tell("warning: " + (processes.size() > 1 ? process.path() + ": " : "") + warning);
    }
  }
  if (arguments.format != nullptr && isatty(STDERR_FILENO) != 0 && arguments.output.size() > 1) {
    tell("wrote " + arguments.output + "; " + std::string(arguments.format->how_to_open));
  }
}

void extract(const std::string& attachment, const Arguments& arguments) {
  const std::vector<std::string> paths = resolve_inputs(arguments.inputs, /*prefers_stream=*/false);
  if (paths.size() != 1) throw UsageError("--attachment takes one dump; name its file");
  const std::string content = frd::read_attachment(paths.front(), attachment);
  const auto output = open_output(arguments.output, paths);
  output->write(content);
  output->finish();
}

void run(const Arguments& arguments) {
  if (arguments.attachment) return extract(*arguments.attachment, arguments);
  if (arguments.list) {
    const auto output = open_output(arguments.output, {});
    output->write(list_rings_and_dumps(arguments.inputs, arguments.ring_dir, arguments.json));
    return output->finish();
  }
  RingDumps rings(/*keep=*/arguments.format == nullptr);
  std::vector<std::string> paths;
  if (arguments.pid == 0 || !arguments.inputs.empty()) {
    paths = rings.replace_rings(arguments.explain
                                    ? arguments.inputs
                                    : resolve_inputs(arguments.inputs, arguments.range.is_given()));
    if (paths.empty()) paths.push_back(default_dump_folder());
  }
  if (arguments.pid != 0) {
    const auto more = rings.of_process(arguments.pid, arguments.whole_job, arguments.ring_dir);
    paths.insert(paths.end(), more.begin(), more.end());
  }
  for (const std::string& note : rings.notes()) tell(note);
  arguments.explain ? explain(paths, arguments) : show(paths, arguments);
}

}  // namespace
}  // namespace contprof::cli

int main(int argc, char** argv) {
  using contprof::cli::tell;
  // Let these arrive as errors, so that no unfinished file is left.
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));
  try {
    if (const auto arguments = contprof::cli::parse_arguments(argc, argv)) {
      contprof::cli::run(*arguments);
    }
    return 0;
  } catch (const contprof::cli::UsageError& error) {
    tell(std::string(error.what()) + " (see fr-dump --help)");
    return 2;
  } catch (const contprof::BadTime& error) {
    tell(error.what());
    return 2;
  } catch (const contprof::tables::BadQuery& error) {
    tell(error.what());
    return 2;
  } catch (const std::system_error& error) {
    if (error.code() == std::errc::broken_pipe) return 0;  // as with `| head`
    tell(error.what());
  } catch (const std::exception& error) {
    tell(error.what());
  }
  return 1;
}
