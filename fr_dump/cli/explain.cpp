#include "fr_dump/cli/explain.h"

#include <algorithm>

#include "dump/dump_folder.h"
#include "fr_dump/analysis/explain/slow_span/explainer.h"
#include "fr_dump/cli/ranks.h"
#include "fr_dump/cli/recordings.h"
#include "fr_dump/cli/terminal.h"
#include "fr_dump/input/discovery.h"
#include "fr_dump/input/incident_files.h"
#include "fr_dump/input/is_trace.h"

namespace contprof::cli {
namespace {

// The recordings among the inputs, as the summary would choose them. The rest are logs.
std::vector<std::string> recordings_among(const std::vector<std::string>& inputs, bool has_range,
                                          const Explanation& of_job) {
  if (inputs.size() == 1 && names_a_folder(inputs.front()) && !has_range && !of_job.used.empty()) {
    if (auto paths = files_of_job(inputs.front(), &of_job); !paths.empty()) return paths;
  }
  std::vector<std::string> paths;
  for (const std::string& input : inputs) {
    if (!names_a_folder(input)) {
      if (is_dump(input) || is_trace(input)) paths.push_back(input);
      continue;
    }
    try {
      const std::vector<std::string> found = resolve_inputs({input}, has_range);
      paths.insert(paths.end(), found.begin(), found.end());
    } catch (const NothingInFolder&) {  // NOLINT(bugprone-empty-catch): it may have logs
    }
  }
  return paths;
}

Explanation explain_files(const std::vector<std::string>& paths, const Arguments& arguments,
                          const std::optional<Explanation>& of_job) {
  Recordings recordings(paths, arguments);
  const std::span<Process> processes = recordings.processes();
  const auto is_rank = [](const Process& process) { return is_distributed(process.info()); };
  const std::string& request = arguments.options.request;
  Explanation explanation = of_job && std::ranges::any_of(processes, is_rank)
                                ? explain_processes(processes, request, *of_job)
                                : explain_processes(processes, request);
  recordings.tell_warnings(/*of_ranks=*/!of_job);  // the inquiry has told those
  return explanation;
}

// A folder's newest incident may be too late, or too early, to hold the request.
std::optional<Explanation> explain_older(const std::string& folder, const Arguments& arguments) {
  const std::vector<DumpFile> dumps = list_dumps(folder);
  for (auto dump = dumps.rbegin(); dump != dumps.rend(); ++dump) {
    std::vector<std::string> paths = rest_of_incident(dump->path);
    paths.insert(paths.begin(), dump->path);
    try {
      return explain_files(paths, arguments, std::nullopt);
    } catch (const NoSuchRequest&) {  // NOLINT(bugprone-empty-catch): the next may have it
    }
  }
  return std::nullopt;
}

}  // namespace

void explain(const std::vector<std::string>& inputs, const Arguments& arguments) {
  const bool has_range = arguments.range.is_given();
  Inquiry inquiry;
  std::vector<std::string> read = add_inputs(inquiry, inputs);
  Explanation explanation = inquiry.explain();
  for (const std::string& warning : inquiry.warnings()) tell("warning: " + warning);

  // A hang of a thousand ranks is told from the ends of their dumps alone.
  const bool is_settled = is_hang(explanation) && !inquiry.has_others() && !has_range &&
                          arguments.options.request.empty();
  const std::vector<std::string> paths =
      is_settled ? std::vector<std::string>() : recordings_among(inputs, has_range, explanation);
  if (paths.empty() && inquiry.is_empty()) throw std::runtime_error(nothing_to_explain(inputs));
  if (paths.empty() && !arguments.options.request.empty()) {
    throw UsageError("--request needs a dump; a log has no spans");
  }
  if (!paths.empty()) {
    const bool is_of_job =
        inquiry.has_ranks() && !has_range && std::ranges::all_of(paths, is_whole_dump);
    try {
      explanation =
          explain_files(paths, arguments, is_of_job ? std::optional(explanation) : std::nullopt);
    } catch (const NoSuchRequest&) {
      if (inputs.size() != 1 || !names_a_folder(inputs.front()) || has_range) throw;
      std::optional<Explanation> older = explain_older(inputs.front(), arguments);
      if (!older) throw;
      explanation = std::move(*older);
    }
  }
  read.insert(read.end(), paths.begin(), paths.end());
  const auto output = open_report(arguments.output, read, arguments.json);
  output->write(arguments.json ? explanation_json(explanation) : explanation_text(explanation));
  output->finish();
}

std::optional<Explanation> explanation_for_summary(std::span<Process> processes,
                                                   const Arguments& arguments) {
  std::optional<Explanation> of_job = explanation_of(processes);
  // An earlier slow span would only distract from a crash.
  if (processes.front().info().trigger.kind == TriggerKind::kCrash) return of_job;
  Explanation explanation =
      explain_processes(processes, arguments.options.request, of_job.value_or(Explanation()));
  return of_job || !explanation.findings.empty() ? std::optional(std::move(explanation))
                                                 : std::nullopt;
}

}  // namespace contprof::cli
