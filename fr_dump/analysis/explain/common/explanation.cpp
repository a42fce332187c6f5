#include "fr_dump/analysis/explain/common/explanation.h"

#include <algorithm>
#include <utility>

#include "fr_dump/analysis/page.h"
#include "fr_dump/model/wording.h"

namespace contprof {
namespace {

void add_ranks(Json& json, std::string_view key, const std::vector<std::uint32_t>& ranks) {
  json.key(key).open('[');
  for (const std::uint32_t rank : ranks) json.value(rank);
  json.close(']');
}

Json& add_line(Json& json, const CodeLine& at) {
  return json.field("function", at.function).field("file", at.file).field("line", at.line);
}

void add_where(Json& json, const Finding& finding) {
  if (!finding.where && finding.op.empty()) {
    json.raw("null");
    return;
  }
  json.open('{');
  if (finding.where) add_line(json, *finding.where);
  if (!finding.op.empty()) json.field("op", finding.op);
  if (finding.via) add_line(json.key("via").open('{'), *finding.via).close('}');
  if (!finding.callers.empty()) {
    json.key("callers").open('[');
    for (const CodeLine& caller : finding.callers) add_line(json.open('{'), caller).close('}');
    json.close(']');
  }
  json.close('}');
}

void add_comparison(Json& json, const Comparison& comparison) {
  const Subject& subject = comparison.subject;
  json.key("subject").open('{').field("category", subject.category).field("name", subject.name);
  json.field("args", subject.args).field("tid", subject.tid).field("start_ns", subject.start_ns);
  json.field("end_ns", subject.end_ns).field("unfinished", subject.unfinished);
  json.field("ms", comparison.ms).close('}').field("peers", comparison.peer_count).key("usual_ms");
  comparison.peer_count != 0 ? json.value(comparison.usual_ms) : json.raw("null");
  json.field("extra_ms", comparison.ms - comparison.usual_ms);
}

void add_time_shares(Page& page, const Explanation& explanation, const Comparison& comparison,
                     bool in_full) {
  const double extra_ms = comparison.ms - comparison.usual_ms;
  page.line(fmt::format("{}. Of {}{}:", explanation.summary,
                        comparison.peer_count != 0 ? "the extra " : "its ", format_ms(extra_ms)));
  for (const Finding& finding : explanation.findings) {
    page.line(fmt::format("{:>9}  {}", format_ms(finding.ms), finding.summary));
    if (!in_full) return;
    for (const std::string& line : finding.evidence) page.line(fmt::format("{:13}{}", "", line));
  }
}

void add_verdict(Page& page, const Explanation& explanation) {
  constexpr std::size_t kMostShown = 5;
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
}

void add_finding(Json& json, const Finding& finding) {
  json.open('{').field("cause", finding.cause).field("verdict", finding.verdict);
  json.field("summary", finding.summary).field("ms", finding.ms).key("rank");
  finding.rank ? json.value(*finding.rank) : json.raw("null");
  add_ranks(json, "ranks", finding.ranks);
  json.key("where");
  add_where(json, finding);
  if (!finding.behind.empty()) json.field("behind", finding.behind);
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
  Page page;
  if (explanation.comparison && explanation.verdict == "slow") {
    add_time_shares(page, explanation, *explanation.comparison, true);
  } else {
    add_verdict(page, explanation);
  }
  std::string_view label = explanation.used.empty() ? "Note" : "Used";
  for (const std::string& note : explanation.notes) page.row(std::exchange(label, ""), note);
  return page.take();
}

std::string short_explanation_text(const Explanation& explanation) {
  if (!explanation.comparison || explanation.verdict != "slow")
    return explanation_text(explanation);
  Page page;
  add_time_shares(page, explanation, *explanation.comparison, false);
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
  if (explanation.comparison) add_comparison(json, *explanation.comparison);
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
