// These are the two commands that explain: --explain, and the summary.
#include "fr_dump/analysis/explain/explain.h"

#include "dump/dump_folder.h"
#include "fr_dump/analysis/explain/common/render.h"
#include "fr_dump/analysis/explain/memory/gpu_memory.h"
#include "fr_dump/analysis/summary/report.h"
#include "fr_dump/cli/commands.h"
#include "fr_dump/cli/output_file.h"
#include "fr_dump/cli/recordings.h"
#include "fr_dump/cli/terminal.h"
#include "fr_dump/input/discovery.h"

namespace contprof::cli {
namespace {

using explain::Explanation;
using explain::NoSuchRequest;

std::string nothing_to_explain(const std::vector<std::string>& inputs) {
  const std::string where = inputs.size() > 1       ? "these " + counted(inputs.size(), "input")
                            : inputs.front() == "-" ? "stdin"
                                                    : inputs.front();
  return "there is no dump in " + where +
         ", and no rank's log line with a whole contprof_digest; give a dump, its folder or the "
         "ranks' stderr, or run fr-dump --list to find the ring of a process that was killed";
}

constexpr std::size_t kMostReadInFull = 16;

std::vector<std::string> dumps_of_culprits(const Explanation& explanation, const RankSet& ranks) {
  const std::vector<std::uint32_t>& culprits = explanation.findings.front().ranks;
  std::vector<std::string> paths;
  for (const Origin& origin : ranks.used) {
    if (paths.size() < kMostReadInFull && std::ranges::count(culprits, origin.rank) != 0 &&
        kind_of(origin.file) == InputKind::kDump)
      paths.push_back(origin.file);
  }
  return paths;
}

// `of_job` saves choosing the ranks again, if it is not null.
Explanation explain_files(const std::vector<std::string>& paths, const Arguments& arguments,
                          const RankSet* of_job) {
  Recordings recordings(paths, arguments);
  const std::span<Recording> all = recordings.processes();
  const auto is_rank = [](const Recording& one) { return is_distributed(one.info()); };
  const RankSet ranks =
      of_job != nullptr && std::ranges::any_of(all, is_rank) ? *of_job : ranks_among(all);
  Explanation explanation = explain::explain({ranks, all, arguments.options.request});
  explain::add_usual(all, explanation);
  recordings.tell_warnings(/*of_ranks=*/of_job == nullptr);  // else those have been told
  return explanation;
}

// A folder's newest incident may be too late, or too early, to hold the request.
std::optional<Explanation> explain_older(const std::string& folder, const Arguments& arguments) {
  const std::vector<DumpFile> dumps = list_dumps(folder);
  for (auto dump = dumps.rbegin(); dump != dumps.rend(); ++dump) {
    std::vector<std::string> paths = rest_of_incident(dump->path);
    paths.insert(paths.begin(), dump->path);
    try {
      return explain_files(paths, arguments, nullptr);
    } catch (const NoSuchRequest&) {  // NOLINT(bugprone-empty-catch): the next may have it
    }
  }
  return std::nullopt;
}

std::optional<Explanation> explanation_for_summary(std::span<Recording> recordings,
                                                   const std::string& request) {
  const RankSet ranks = ranks_if_several(recordings);
  try {
    return explain::explain({ranks, recordings, request});
  } catch (const NoSuchRequest&) {  // NOLINT(bugprone-empty-catch): only marks carry its id
  }
  return std::nullopt;
}

// They lead unless the other inputs show a fault.
void add_snapshots(const std::vector<std::string>& paths, Explanation& explanation) {
  std::vector<explain::Finding> findings;
  for (const std::string& path : paths) {
    const GpuSnapshot snapshot = read_gpu_snapshot(input_name(path), open_input(path));
    explain::Finding finding = explain::explain_snapshot(snapshot, {});
    if (paths.size() > 1) finding.summary = printable(base_name(path)) + ": " + finding.summary;
    findings.insert(snapshot.request ? findings.begin() : findings.end(), std::move(finding));
  }
  if (findings.empty()) return;
  const bool has_fault = explanation.priority >= explain::Priority::kFault;
  findings.insert(has_fault ? findings.begin() : findings.end(), explanation.findings.begin(),
                  explanation.findings.end());
  explanation.lead_with(std::move(findings), explain::Priority::kFault);
}

// The inputs that would choose the same again.
std::string words_for(const std::vector<std::string>& paths, const Arguments& arguments) {
  constexpr std::size_t kMostNamed = 8;
  const bool is_stream = kind_of(paths.front()) == InputKind::kStreamFile;
  std::vector<std::string> words =
      paths.size() <= kMostNamed && !is_stream ? paths : arguments.inputs;
  if (words.empty()) words.push_back(default_dump_folder());
  std::string text;
  for (const std::string& word : words) text += (text.empty() ? "" : " ") + shell_quoted(word);
  return text;
}

}  // namespace

void print_explanation(const std::vector<std::string>& inputs, const Arguments& arguments) {
  const bool has_range = arguments.range.is_given();
  const std::string& request = arguments.options.request;
  JobInputs job;
  std::vector<std::string> read = add_inputs(job, inputs);
  const RankSet ranks = job.choose();
  for (const std::string& warning : job.warnings()) warn(warning);

  // A hang of a thousand ranks is told from the ends of their dumps, and from the culprits' own.
  Explanation explanation = explain::explain({ranks, {}, {}});
  const bool is_settled = explanation.priority == explain::Priority::kFault &&
                          ranks.used.size() > kMostReadInFull && !has_range && request.empty();
  const std::vector<std::string> paths = is_settled ? dumps_of_culprits(explanation, ranks)
                                                    : recordings_among(inputs, has_range, ranks);
  const std::vector<std::string> snapshots = snapshots_among(inputs);
  if (paths.empty() && job.is_empty() && snapshots.empty())
    throw std::runtime_error(nothing_to_explain(inputs));
  if (paths.empty() && !request.empty())
    throw UsageError("--request needs a dump; a log has no spans");
  if (!paths.empty()) {
    const auto is_dump = [](const std::string& path) { return kind_of(path) == InputKind::kDump; };
    const bool is_of_job = job.has_ranks() && !has_range && std::ranges::all_of(paths, is_dump);
    try {
      explanation = explain_files(paths, arguments, is_of_job ? &ranks : nullptr);
    } catch (const NoSuchRequest&) {
      if (inputs.size() != 1 || !names_a_folder(inputs.front()) || has_range) throw;
      std::optional<Explanation> older = explain_older(inputs.front(), arguments);
      if (!older) throw;
      explanation = std::move(*older);
    }
  }
  add_snapshots(snapshots, explanation);
  read.insert(read.end(), paths.begin(), paths.end());
  read.insert(read.end(), snapshots.begin(), snapshots.end());
  const auto output = open_output(arguments.output, read);
  Page page = page_for(arguments.output);
  add_text(page, explanation, /*in_full=*/true);
  output->write(arguments.json ? explanation_json(explanation) : page.take());
  output->finish();
}

void summarise(const std::vector<std::string>& paths, const Arguments& arguments) {
  const auto output = open_output(arguments.output, paths);
  Recordings recordings(paths, arguments);
  summary::ReportContext context;
  context.in_full = arguments.full;
  context.selection = words_for(paths, arguments) + recordings.flags();
  context.explanation = explanation_for_summary(recordings.unfiltered(), arguments.options.request);
  if (paths.size() == 1) context.rest_of_incident = rest_of_incident(paths.front());
  if (arguments.json) {
    write_json_report(recordings.processes(), context, *output);
  } else {
    write_text_report(recordings.processes(), context, page_for(arguments.output), *output);
  }
  output->finish();
  recordings.tell_warnings();
}

}  // namespace contprof::cli
