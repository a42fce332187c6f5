#include <fmt/core.h>

#include "dump/dump_folder.h"
#include "fr_dump/analysis/explain/common/code_path.h"
#include "fr_dump/analysis/incidents/incident.h"
#include "fr_dump/model/wording.h"

namespace contprof::incidents {
namespace {

using Counts = std::map<std::string, std::uint64_t>;

std::optional<std::string> line_of_incident(const Incident& incident) {
  if (incident.findings.empty() || !incident.findings.front().where) return std::nullopt;
  return explain::place_text(*incident.findings.front().where);
}

struct Totals {
  explicit Totals(std::span<const Incident> incidents) {
    for (const Incident& incident : incidents) {
      ++by_cause[incident.cause()];
      if (const std::optional<std::string> line = line_of_incident(incident)) ++by_line[*line];
      for (const auto& [name, value] : incident.labels)
        ++by_label[fmt::format("{}={}", name, value)];
    }
  }

  Counts by_cause;
  Counts by_line;
  Counts by_label;
};

void add_counts(std::string& text, std::string_view title, const Counts& counts) {
  constexpr std::size_t kMostShown = 20;
  if (counts.empty()) return;
  std::vector<std::pair<std::string, std::uint64_t>> rows(counts.begin(), counts.end());
  std::ranges::stable_sort(rows, std::greater(), [](const auto& row) { return row.second; });
  text += fmt::format("\n{}\n", title);
  for (const auto& [name, count] : std::span(rows).first(std::min(rows.size(), kMostShown)))
    text += fmt::format("  {:>6}  {}\n", count, printable(short_text(name, 200)));
  if (rows.size() > kMostShown)
    text += fmt::format("  and {} more, which --json lists\n", rows.size() - kMostShown);
}

}  // namespace

std::string listing_text(std::span<const Incident> incidents) {
  constexpr std::string_view kRow = "{:<19}  {:<16}  {:<16}  {:<9}  {:<11}  {}";
  std::string text =
      fmt::format(kRow, "time (UTC)", "incident", "host", "trigger", "cause", "first finding") +
      "\n";
  for (const Incident& one : incidents) {
    const std::string& finding = one.findings.empty() ? one.summary : one.findings.front().summary;
    text += printable(fmt::format(kRow, format_utc(one.time_ns, "%Y-%m-%d %H:%M:%S"),
                                  short_text(one.id, 16), short_text(one.host, 64),
                                  short_text(one.trigger_kind), short_text(one.cause()),
                                  short_text(finding, 160))) +
            "\n";
  }
  const Totals totals(incidents);
  add_counts(text, counted(incidents.size(), "incident") + ", by cause", totals.by_cause);
  add_counts(text, "By line", totals.by_line);
  add_counts(text, "By label", totals.by_label);
  return text;
}

std::string listing_json(std::span<const Incident> incidents) {
  std::string text;
  Json json(text);
  json.open('{').key("incidents").open('[');
  for (const Incident& one : incidents) {
    json.open_line('{')
        .field("incident", one.id)
        .field("time_ns", one.time_ns)
        .field("host", one.host);
    json.field("trigger", one.trigger_kind)
        .field("labels", one.labels)
        .field("verdict", one.verdict);
    json.field("cause", one.cause()).field("line", line_of_incident(one));
    json.field("summary", one.headline()).field("path", one.path).close('}');
  }
  const Totals totals(incidents);
  json.close(']').field("by_cause", totals.by_cause).field("by_line", totals.by_line);
  json.field("by_label", totals.by_label).close('}');
  return text + "\n";
}

}  // namespace contprof::incidents
