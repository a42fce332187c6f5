#include "fr_dump/analysis/summary/report.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "dump/json.h"
#include "fr_dump/analysis/summary/summary.h"
#include "fr_dump/model/extent_text.h"

namespace contprof {
namespace {

// Of more processes than this in a distributed job, the text tells of only a few.
constexpr std::size_t kMostInFull = 8;

Summary summary_of(Process& process, bool with_views = false) {
  Summary summary;
  process.with_source([&](StoredSource& source) { summary = summarize(source, with_views); });
  return summary;
}

void add_process(Json& json, const Process& process, const Summary& summary) {
  add_fields(json, summary, process.path(), process.warnings());
  if (process.extent()) add_fields(json, *process.extent());
}

std::string list_of(std::span<const Process> processes, std::size_t most) {
  const std::string& incident = processes.front().info().trigger.incident;
  const bool is_one = !incident.empty() && std::ranges::all_of(processes, [&](const Process& one) {
    return one.info().trigger.incident == incident;
  });
  std::string text = is_one ? "Incident " + printable(incident) + ", in " : "";
  text += fmt::format("{} {}\n", processes.size(), is_one ? "processes" : "recordings");
  for (const Process& process : processes.first(std::min(most, processes.size()))) {
    const RecordingInfo& info = process.info();
    text += printable(fmt::format("  {:<9} {}{}, pid {} on {}", info.trigger.kind,
                                  info.rank ? fmt::format("rank {}, ", info.rank->rank) : "",
                                  info.program, info.pid, info.host));
    text += "\n";
  }
  if (processes.size() > most) text += fmt::format("  and {} more\n", processes.size() - most);
  return text;
}

// The dump of the rank at fault, or else the one that triggered.
const Process& most_telling(std::span<const Process> processes, const Explanation& explanation) {
  if (explanation.findings.empty()) return processes.front();
  const auto origin =
      std::ranges::find(explanation.used, explanation.findings.front().rank, &Origin::rank);
  if (origin == explanation.used.end()) return processes.front();
  const auto found = std::ranges::find(processes, origin->file, &Process::path);
  return found != processes.end() ? *found : processes.front();
}

std::string pointer_to(const std::vector<std::string>& others, const std::string& selection) {
  constexpr std::size_t kMostNamed = 8;
  std::string text = fmt::format("\nThis incident has {} more {} beside this one", others.size(),
                                 others.size() == 1 ? "file" : "files");
  if (others.size() > kMostNamed) return text + "; --json lists them as rest_of_incident\n";
  text += ". All together:\n  fr-dump " + printable(selection);
  for (const std::string& path : others) text += " " + printable(shell_quoted(path));
  return text + "\n";
}

}  // namespace

void write_text_report(std::span<Process> processes, const ReportContext& context, Output& output) {
  const Process* only = nullptr;
  if (context.explanation) {
    output.write(short_explanation_text(*context.explanation) + "\n");
    if (processes.size() > kMostInFull) only = &most_telling(processes, *context.explanation);
  }
  if (processes.size() > 1) output.write(list_of(processes, only ? kMostInFull : processes.size()));
  for (Process& process : processes) {
    if (only != nullptr && only != &process) continue;
    if (processes.size() > 1) output.write("\n" + std::string(80, '=') + "\n");
    if (process.extent()) output.write(extent_text(*process.extent()));
    output.write(summary_text(summary_of(process), process.path()));
  }
  if (only != nullptr) output.write("\nFor another rank's summary, name its file.\n");
  if (!context.rest_of_incident.empty()) {
    output.write(pointer_to(context.rest_of_incident, context.selection));
  }
  const std::string command = "fr-dump " + printable(context.selection);
  output.write("\n");
  if (context.explanation && context.explanation->verdict == "slow") {
    output.write("Evidence: " + command + " --explain\n");
  }
  output.write("Report:   " + command + " -o report.html\n");
  output.write("Timeline: " + command + " --to chrome -o trace.json.gz\n");
}

void write_json_report(std::span<Process> processes, const ReportContext& context, Output& output) {
  std::string text;
  Json json(text);
  Process& first = processes.front();
  const Summary of_first = summary_of(first, /*with_views=*/true);
  add_process(json.open('{'), first, of_first);
  if (!context.rest_of_incident.empty()) {
    json.key("rest_of_incident").open('[');
    for (const std::string& path : context.rest_of_incident) json.value(path);
    json.close(']');
  }
  if (context.explanation) {
    add_fields(json.key("explanation").open('{'), *context.explanation);
    json.close('}');
  }
  if (processes.size() > 1) {
    json.key("processes").open('[');
    for (Process& process : processes) {
      const Summary summary =
          &process == &first ? of_first : summary_of(process, /*with_views=*/true);
      add_process(json.open('{'), process, summary);
      json.close('}');
      output.write(std::exchange(text, {}));
    }
    json.close(']');
  }
  json.close('}');
  output.write(text + "\n");
}

}  // namespace contprof
