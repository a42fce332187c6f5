#include <algorithm>

#include "fr_dump/analysis/explain/slow_span/explainer.h"
#include "fr_dump/analysis/page.h"
#include "fr_dump/analysis/summary/report.h"
#include "fr_dump/cli/commands.h"
#include "fr_dump/cli/explain.h"
#include "fr_dump/cli/recordings.h"
#include "fr_dump/input/discovery.h"
#include "fr_dump/input/incident_files.h"

namespace contprof::cli {
namespace {

// The inputs that would choose the same again.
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

std::string left_out_rows(std::span<const Process> processes) {
  std::vector<std::string> said;
  Page page;
  for (const Process& process : processes) {
    for (const std::string& sentence : process.info().coverage.left_out) {
      if (std::ranges::count(said, sentence) != 0) continue;
      page.row(said.empty() ? "Left out" : "", sentence);
      said.push_back(sentence);
    }
  }
  return page.take();
}

}  // namespace

void summarise(const std::vector<std::string>& paths, const Arguments& arguments) {
  const auto output = open_report(arguments.output, paths, arguments.json);
  Recordings recordings(paths, arguments);
  ReportContext context;
  context.selection = words_for(paths, arguments) + recordings.flags();
  try {
    context.explanation = explanation_for_summary(recordings.unfiltered(), arguments);
  } catch (const NoSuchRequest&) {  // NOLINT(bugprone-empty-catch): only marks carry its id
  }
  if (paths.size() == 1) context.rest_of_incident = rest_of_incident(paths.front());
  if (arguments.json) {
    write_json_report(recordings.processes(), context, *output);
  } else {
    write_text_report(recordings.processes(), context, *output);
    output->write(left_out_rows(recordings.processes()));
  }
  output->finish();
  recordings.tell_warnings();
}

}  // namespace contprof::cli
