#include "dump/explain/explanation.h"

#include <algorithm>
#include <utility>

#include "dump/analysis/page.h"
#include "dump/explain/wording.h"

namespace contprof {
namespace {

void add_ranks(Json& json, std::string_view key, const std::vector<std::uint32_t>& ranks) {
  json.key(key).open('[');
  for (const std::uint32_t rank : ranks) json.value(rank);
  json.close(']');
}

void add_finding(Json& json, const Finding& finding) {
  json.open('{').field("cause", finding.cause).field("verdict", finding.verdict);
  json.field("summary", finding.summary).field("ms", finding.ms).key("rank");
  finding.rank ? json.value(*finding.rank) : json.raw("null");
  add_ranks(json, "ranks", finding.ranks);
  json.key("where");
  if (const std::optional<CodeLine>& at = finding.where) {
    json.open('{').field("function", at->function).field("file", at->file);
    json.field("line", at->line).close('}');
  } else {
    json.raw("null");
  }
  if (const std::optional<CollectiveName>& call = finding.collective) {
    json.key("collective").open('{').field("group", call->group);
    json.field("sequence", call->sequence).field("kind", call->kind).close('}');
  }
  std::string evidence;
  for (const std::string& line : finding.evidence)
    evidence += (evidence.empty() ? "" : "\n") + line;
  json.field("evidence", evidence).close('}');
}

}  // namespace

std::string explanation_text(const Explanation& explanation) {
  constexpr std::size_t kMostShown = 5;
  Page page;
  page.row("Verdict", explanation.summary);
  for (std::size_t i = 0; i < std::min(explanation.findings.size(), kMostShown); ++i) {
    const Finding& finding = explanation.findings[i];
    if (i != 0) page.row("Also", finding.summary);
    for (const std::string& line : finding.evidence) page.row("", "- " + line);
  }
  if (explanation.findings.size() > kMostShown) {
    page.row("Also", counted(explanation.findings.size() - kMostShown, "more finding") +
                         ", which --json lists");
  }
  std::string_view label = "Used";
  for (const std::string& note : explanation.notes) page.row(std::exchange(label, ""), note);
  return page.take();
}

std::string explanation_json(const Explanation& explanation) {
  std::string text;
  Json json(text);
  add_fields(json.open('{'), explanation);
  json.close('}');
  return text + "\n";
}

void add_fields(Json& json, const Explanation& explanation) {
  json.field("verdict", explanation.verdict).field("summary", explanation.summary);
  json.key("findings").open('[');
  for (const Finding& finding : explanation.findings) add_finding(json, finding);
  json.close(']').field("incident", explanation.incident);
  json.field("world_size", explanation.world_size);
  add_ranks(json, "missing_ranks", explanation.missing_ranks);
  json.key("used").open('[');
  for (const Origin& origin : explanation.used) {
    json.open('{').field("rank", origin.rank).field("file", origin.file);
    json.field("incident", origin.incident).close('}');
  }
  json.close(']').key("notes").open('[');
  for (const std::string& note : explanation.notes) json.value(note);
  json.close(']');
}

}  // namespace contprof
