#include "fr_dump/analysis/explain/common/render.h"

#include <algorithm>
#include <utility>

#include "fr_dump/analysis/explain/common/code_path.h"
#include "fr_dump/analysis/explain/common/explanation.h"
#include "fr_dump/analysis/page.h"
#include "fr_dump/model/wording.h"

namespace contprof::explain {
namespace {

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
  json.field("ms", comparison.ms)
      .close('}')
      .field("peers", comparison.baseline_count)
      .key("usual_ms");
  comparison.baseline_count != 0 ? json.value(comparison.usual_ms) : json.raw("null");
  json.field("extra_ms", comparison.ms - comparison.usual_ms);
}

std::span<const std::string> shown_of(const std::vector<std::string>& evidence, bool in_full) {
  constexpr std::size_t kMostInBrief = 3;
  return std::span(evidence).first(in_full ? evidence.size()
                                           : std::min(evidence.size(), kMostInBrief));
}

void add_time_shares(Page& page, const Explanation& explanation, const Comparison& comparison,
                     bool in_full) {
  const double extra_ms = comparison.ms - comparison.usual_ms;
  page.title(fmt::format("{}. Of {}{}:", explanation.summary,
                         comparison.baseline_count != 0 ? "the extra " : "its ",
                         format_ms(extra_ms)));
  for (const Finding& finding : explanation.findings) {
    page.timed(format_ms(finding.ms), "  " + finding.summary, Page::kTime, /*width=*/9);
    for (const std::string& line : shown_of(finding.evidence, in_full))
      page.line(fmt::format("{:13}{}", "", line));
    if (!in_full) return;
    if (!finding.callers.empty())
      page.line(fmt::format("{:13}called from {}", "", callers_text(finding)));
  }
}

void add_verdict(Page& page, const Explanation& explanation, bool in_full) {
  const std::size_t most_shown = in_full ? 5 : 1;
  const bool is_trouble = !explanation.findings.empty();
  page.row("Verdict", explanation.summary, is_trouble ? Page::kTrouble : Page::kBold);
  for (std::size_t i = 0; i < std::min(explanation.findings.size(), most_shown); ++i) {
    const Finding& finding = explanation.findings[i];
    if (i != 0) page.row("Also", finding.summary);
    for (const std::string& line : shown_of(finding.evidence, in_full)) page.row("", "- " + line);
  }
  if (explanation.findings.size() > most_shown) {
    page.row("Also", counted(explanation.findings.size() - most_shown, "more finding") +
                         (in_full ? ", which --json lists" : ", which --explain lists"));
  }
}

void add_usual_text(Page& page, const Usual& usual) {
  if (usual.is_shown && !usual.parts.empty()) {
    page.title(fmt::format("The usual {} takes {} (the mean of {}):", usual.name,
                           format_ms(usual.ms), usual.count));
    for (const Finding& part : usual.parts)
      page.timed(format_ms(part.ms), "  " + part.summary, Page::kTime, /*width=*/9);
  }
  std::string_view label = "Advice";
  for (const std::string& line : usual.recommendations) page.row(std::exchange(label, ""), line);
}

void add_finding(Json& json, const Finding& finding) {
  json.open('{').field("cause", kCauseNames[index_of(finding.cause)]);
  json.field("verdict", kVerdictNames[index_of(finding.verdict)]);
  json.field("summary", finding.summary).field("ms", finding.ms).field("rank", finding.rank);
  json.field("ranks", finding.ranks);
  json.key("where");
  add_where(json, finding);
  if (finding.bytes > 0)
    json.field("bytes", static_cast<std::int64_t>(std::min(finding.bytes, 1e18)));
  if (finding.behind) json.field("behind", kCauseNames[index_of(*finding.behind)]);
  if (const std::optional<CollectiveName>& call = finding.collective) {
    json.key("collective").open('{').field("group", call->group);
    json.field("sequence", call->sequence).field("kind", call->kind).close('}');
  }
  std::string evidence;
  for (const std::string& line : finding.evidence)
    evidence += (evidence.empty() ? "" : "\n") + line;
  json.field("evidence", evidence).key("advice");
  finding.advice.empty() ? json.raw("null") : json.value(finding.advice);
  json.close('}');
}

}  // namespace

void add_text(Page& page, const Explanation& explanation, bool in_full) {
  if (explanation.divides_time()) {
    add_time_shares(page, explanation, *explanation.comparison, in_full);
  } else {
    add_verdict(page, explanation, in_full);
  }
  if (!explanation.findings.empty() && !explanation.findings.front().advice.empty())
    page.row("Advice", explanation.findings.front().advice);
  if (!in_full) return;
  add_usual_text(page, explanation.usual);
  std::string_view label = explanation.ranks.used.empty() ? "Note" : "Used";
  for (const std::string& note : explanation.notes) page.row(std::exchange(label, ""), note);
}

std::string explanation_json(const Explanation& explanation) {
  std::string text;
  Json json(text);
  add_fields(json.open('{'), explanation);
  json.close('}');
  return text + "\n";
}

void add_fields(Json& json, const Explanation& explanation) {
  json.field("verdict", kVerdictNames[index_of(explanation.verdict)])
      .field("summary", explanation.summary);
  if (explanation.comparison) add_comparison(json, *explanation.comparison);
  if (!explanation.life.empty()) {
    json.key("life").open('[');
    for (const auto& [name, time] : explanation.life) {
      json.open('{').field("phase", name).field("start_ns", time.begin_ns);
      json.field("ms", time.ms()).close('}');
    }
    json.close(']');
  }
  json.key("findings").open('[');
  for (const Finding& finding : explanation.findings) add_finding(json, finding);
  json.close(']').key("usual").open('[');
  for (const Finding& part : explanation.usual.parts) add_finding(json, part);
  json.close(']').field("recommendations", explanation.usual.recommendations);
  json.field("incident", explanation.incident);
  json.field("world_size", explanation.ranks.world_size);
  json.field("missing_ranks", explanation.ranks.missing_ranks);
  json.key("used").open('[');
  for (const Origin& origin : explanation.ranks.used) {
    json.open('{').field("rank", origin.rank).field("file", origin.file);
    json.field("incident", origin.incident).close('}');
  }
  json.close(']').field("notes", explanation.notes);
}

std::string html_text(std::string_view text, std::size_t most_bytes) {
  return replacing(replacing(printable(cut_utf8(text, most_bytes)), "&", "&amp;"), "<", "&lt;");
}

std::string explanation_html(const Explanation& explanation) {
  constexpr std::size_t kMostListed = 10;
  const std::span findings = explanation.findings;
  std::string text = "<p>" + html_text(explanation.summary, 1000) + "</p><ul>";
  for (const Finding& finding : findings.first(std::min(kMostListed, findings.size()))) {
    text += "<li>" + format_ms(finding.ms) + ": " + html_text(finding.summary, 1000) + "</li>";
  }
  return text + "</ul>";
}

Explanation shortened(Explanation explanation) {
  static constexpr std::size_t kMostItems = 30;
  const auto cut = [](auto&... texts) { ((texts = short_text(texts, 1000)), ...); };
  const auto keep_first = [](auto& items, const auto& shorten) {
    items.resize(std::min(items.size(), kMostItems));
    std::ranges::for_each(items, shorten);
  };
  const auto cut_line = [&cut](CodeLine& at) { cut(at.function, at.file); };
  explanation.ranks = {};
  cut(explanation.summary, explanation.incident);
  if (explanation.comparison) cut(explanation.comparison->subject.args);
  explanation.life.resize(std::min(explanation.life.size(), 10 * kMostItems));
  keep_first(explanation.notes, cut);
  keep_first(explanation.findings, [&](Finding& finding) {
    finding.ranks.clear();
    finding.collective.reset();
    cut(finding.summary, finding.op, finding.advice);
    if (finding.where) cut_line(*finding.where);
    if (finding.via) cut_line(*finding.via);
    keep_first(finding.callers, cut_line);
    keep_first(finding.evidence, cut);
  });
  return explanation;
}

}  // namespace contprof::explain
