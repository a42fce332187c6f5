#include "fr_dump/analysis/summary/report.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "dump/json.h"
#include "fr_dump/analysis/explain/common/failures.h"
#include "fr_dump/analysis/summary/summary.h"

namespace contprof::summary {
namespace {

// Of more processes than this in a distributed job, the text tells of only a few.
constexpr std::size_t kMostInFull = 8;
constexpr std::size_t kMostInBrief = 3;

Summary summary_of(Recording& process, bool with_stats = false) {
  Summary summary;
  process.with_source([&](StoredSource& source) { summary = summarize(source, with_stats); });
  return summary;
}

void add_process(Json& json, const Recording& process, const Summary& summary) {
  add_fields(json, summary, process.path(), process.warnings());
  if (process.coverage().is_cut) add_fields(json, process.coverage());
}

void add_list(Page& page, std::span<const Recording> processes, std::size_t most) {
  const std::string& incident = processes.front().info().trigger.incident;
  const bool is_one =
      !incident.empty() && std::ranges::all_of(processes, [&](const Recording& one) {
        return one.info().trigger.incident == incident;
      });
  page.title(is_one ? fmt::format("Incident {}, in {} dumps", incident, processes.size())
                    : counted(processes.size(), "recording"));
  for (const Recording& process : processes.first(std::min(most, processes.size()))) {
    const RecordingInfo& info = process.info();
    page.line(fmt::format("  {:<9} {}{}, pid {} on {}", info.trigger.kind.name(),
                          info.rank ? fmt::format("rank {}, ", info.rank->rank) : "", info.program,
                          info.pid, info.host));
  }
  if (processes.size() > most) page.line(fmt::format("  and {} more", processes.size() - most));
}

void add_parts(Page& page, const Coverage& coverage, bool in_full) {
  const std::size_t most_listed = in_full ? 12 : kMostInBrief;
  const std::vector<Coverage::Part> parts = coverage.parts();
  page.row("Range", period_text(coverage.range));
  for (const auto& [time, held] : std::span(parts).first(std::min(parts.size(), most_listed))) {
    page.row("",
             fmt::format("{}: {}, {}", kHeldNames[index_of(held)], format_seconds(time.seconds()),
                         parts.size() == 1 ? "all of it" : period_text(time)));
  }
  if (parts.size() > most_listed)
    page.row("", fmt::format("and {} more parts, which --json lists", parts.size() - most_listed));
}

void add_left_out(Page& page, std::span<const Recording> processes) {
  std::vector<std::string> said;
  for (const Recording& process : processes) {
    for (const std::string& sentence : process.info().coverage.left_out) {
      if (std::ranges::count(said, sentence) != 0) continue;
      page.row(said.empty() ? "Left out" : "", sentence, Page::kMissing);
      said.push_back(sentence);
    }
  }
}

// The dump of the rank at fault, or else of a process that died, or else the one that triggered.
const Recording& most_telling(std::span<const Recording> processes,
                              const explain::Explanation& explanation) {
  if (explanation.findings.empty()) return processes.front();
  const auto origin =
      std::ranges::find(explanation.ranks.used, explanation.findings.front().rank, &Origin::rank);
  if (origin == explanation.ranks.used.end()) {
    const auto dead = std::ranges::find_if(
        processes, [](const Recording& one) { return explain::is_of_death(one.info().trigger); });
    return dead != processes.end() ? *dead : processes.front();
  }
  const auto found = std::ranges::find(processes, origin->file, &Recording::path);
  return found != processes.end() ? *found : processes.front();
}

void point_to(Page& page, const std::vector<std::string>& others, const std::string& command) {
  constexpr std::size_t kMostNamed = 8;
  const std::string text =
      fmt::format("This incident has {} beside this one", counted(others.size(), "more file"));
  if (others.size() > kMostNamed)
    return page.heading(text + "; --json lists them as rest_of_incident");
  page.heading(text + ". All together:");
  std::string line = "  " + command;
  for (const std::string& path : others) line += " " + shell_quoted(path);
  page.line(line);
}

}  // namespace

void write_text_report(std::span<Recording> processes, const ReportContext& context, Page page,
                       Output& output) {
  const Recording* only = nullptr;
  if (context.explanation) {
    add_text(page, *context.explanation, /*in_full=*/false);
    page.line();
  }
  if (!context.in_full || (context.explanation && processes.size() > kMostInFull))
    only =
        context.explanation ? &most_telling(processes, *context.explanation) : &processes.front();
  if (processes.size() > 1)
    add_list(page, processes,
             !context.in_full ? kMostInBrief
             : only           ? kMostInFull
                              : processes.size());
  for (Recording& process : processes) {
    if (only != nullptr && only != &process) continue;
    if (processes.size() > 1) context.in_full ? page.heading(std::string(80, '=')) : page.line();
    if (process.coverage().is_cut) add_parts(page, process.coverage(), context.in_full);
    (context.in_full ? add_summary : add_brief_summary)(page, summary_of(process), process.path());
    output.write(page.take());
  }
  if (only != nullptr && context.in_full)
    page.heading("For another rank's summary, name its file.");
  const std::string command = "fr-dump " + context.selection;
  if (!context.rest_of_incident.empty()) point_to(page, context.rest_of_incident, command);
  page.line();
  if (context.explanation && !context.explanation->findings.empty())
    page.line("Evidence: " + command + " --explain");
  if (!context.in_full) page.line("More:     " + command + " --full");
  page.line("Report:   " + command + " -o report.html");
  page.line("Timeline: " + command + " --to chrome -o trace.json.gz");
  add_left_out(page, processes);
  output.write(page.take());
}

void write_json_report(std::span<Recording> processes, const ReportContext& context,
                       Output& output) {
  std::string text;
  Json json(text);
  Recording& first = processes.front();
  const Summary of_first = summary_of(first, /*with_stats=*/true);
  add_process(json.open('{'), first, of_first);
  if (!context.rest_of_incident.empty()) json.field("rest_of_incident", context.rest_of_incident);
  if (context.explanation &&
      (!context.explanation->findings.empty() || !context.explanation->ranks.used.empty())) {
    add_fields(json.key("explanation").open('{'), *context.explanation);
    json.close('}');
  }
  if (processes.size() > 1) {
    json.key("processes").open('[');
    for (Recording& process : processes) {
      const Summary summary =
          &process == &first ? of_first : summary_of(process, /*with_stats=*/true);
      add_process(json.open('{'), process, summary);
      json.close('}');
      output.write(std::exchange(text, {}));
    }
    json.close(']');
  }
  json.close('}');
  output.write(text + "\n");
}

}  // namespace contprof::summary
