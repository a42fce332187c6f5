#include "dump/dump_folder.h"
#include "fr_dump/analysis/stats/views_json.h"
#include "fr_dump/output/html/report.h"
#include "fr_dump/output/html/timeline_json.h"
#include "recorder/loss.h"

namespace contprof::html {
namespace {

using views::BoundedJson;
using views::in_ms;

void add_lines(BoundedJson& json, std::string_view key, const std::vector<std::string>& lines) {
  json.rows(key, lines, lines.size(), 40,
            [&](const std::string& line) { json.text("text", line, 2000); });
}

void add_code(BoundedJson& json, const CodeLine& at) {
  json.text("function", at.function).text("file", at.file).number("line", at.line);
}

void add_explanation(BoundedJson& json, const Explanation& explanation) {
  json.text("summary", explanation.summary, 4000).text("verdict", explanation.verdict);
  json.rows("findings", explanation.findings, explanation.findings.size(), 30,
            [&](const Finding& finding) {
              json.text("cause", finding.cause).text("summary", finding.summary, 2000);
              json.number("ms", finding.ms).text("op", finding.op);
              if (finding.rank) json.number("rank", *finding.rank);
              if (finding.where) json.object("where", [&] { add_code(json, *finding.where); });
              if (finding.via) json.object("via", [&] { add_code(json, *finding.via); });
              json.rows("callers", finding.callers, finding.callers.size(), 8,
                        [&](const CodeLine& caller) { add_code(json, caller); });
              add_lines(json, "evidence", finding.evidence);
            });
  add_lines(json, "notes", explanation.notes);
  if (const std::optional<Comparison>& comparison = explanation.comparison) {
    json.object("comparison", [&] {
      json.number("ms", comparison->ms).number("usual_ms", comparison->usual_ms);
      json.number("peer_count", comparison->peer_count).text("likeness", comparison->likeness);
    });
  }
}

void add_peers(BoundedJson& json, const Report& report, std::int64_t origin_ns) {
  const std::optional<Comparison>& comparison = report.explanation.comparison;
  std::span<const Period> peers;
  if (comparison) peers = comparison->peers;
  json.rows("peers", peers, peers.size(), 64, [&](const Period& peer) {
    json.number("begin_ms", in_ms(peer.begin_ns - origin_ns));
    json.number("end_ms", in_ms(peer.end_ns - origin_ns));
  });
}

void add_identity(BoundedJson& json, const RecordingInfo& info) {
  json.text("host", info.host, 100).text("program", info.program, 100).number("pid", info.pid);
  if (info.rank) json.number("rank", info.rank->rank);
}

std::vector<std::pair<std::string, std::uint64_t>> losses_of(const CoverageInfo& coverage) {
  std::vector<std::pair<std::string, std::uint64_t>> losses;
  for (const auto& [name, count] : coverage.lost) {
    if (count != 0) losses.emplace_back(name, count);
  }
  return losses;
}

void add_recording(BoundedJson& json, const Process& process) {
  const RecordingInfo& info = process.info();
  const CoverageInfo& coverage = info.coverage;
  add_identity(json, info);
  json.text("file", base_name(process.path())).text("written_by", info.written_by);
  json.number("buffer", info.buffer).number("buffer_for_window", coverage.buffer_for_window);
  json.number("threshold_ms", coverage.overview_threshold_ms);
  json.number("names_moved_to_detail", coverage.names_moved_to_detail);
  const auto losses = losses_of(coverage);
  json.rows("lost", losses, losses.size(), 400, [&](const auto& loss) {
    json.text("name", loss.first).number("count", loss.second);
    for (const LossTraits& known : kLosses) {
      if (known.name == loss.first) json.text("meaning", known.meaning);
    }
  });
  json.rows("sources", info.sources, info.sources.size(), 100, [&](const auto& source) {
    json.text("name", source.first).text("status", source.second, 1000);
  });
  add_lines(json, "left_out", coverage.left_out);
  add_lines(json, "warnings", process.warnings());
}

void add_flame(BoundedJson& json, std::string_view key, const views::FlameTree& tree,
               std::size_t most) {
  json.rows(key, tree.nodes, tree.of, most, [&](const views::FlameTree::Node& node) {
    json.number("parent", node.parent).text("label", node.label, 200).number("ms", node.slow_ms);
    if (node.healthy_ms > 0) json.number("healthy_ms", node.healthy_ms);
  });
}

void add_process(BoundedJson& json, const ProcessReport& one, std::int64_t trigger_ns) {
  const std::int64_t origin_ns = trigger_ns - one.shift_ns;
  add_recording(json.text("clock_note", one.clock_note), *one.process);
  views::add_views(json, one.views, origin_ns);
  json.rows("latencies", one.latencies, one.latencies.size(), 32,
            [&](const views::Trend& trend) { views::add_trend(json, trend, origin_ns); });
  json.object("flames", [&] {
    json.number("peer_count", one.flames.peer_count);
    add_flame(json, "own", one.flames.own, 3000);
    add_flame(json, "others", one.flames.others, 1000);
    add_flame(json, "all", one.flames.all, 1000);
  });
}

void add_rank(BoundedJson& json, const RankRow& row) {
  const RecordingInfo& info = row.process->info();
  add_identity(json, info);
  json.text("unit", row.unit, 100);
  json.object("usual", [&] { views::add_step_time(json, row.usual); });
  json.object("incident", [&] { views::add_step_time(json, row.incident); });
  json.number("collective_count", row.collective_count).number("collective_ms", row.collective_ms);
  json.number("gpu_busy_ms", row.gpu_busy_ms).number("gpu_span_ms", row.gpu_span_ms);
  double lost = 0;
  for (const auto& [name, count] : info.coverage.lost) lost += static_cast<double>(count);
  json.number("lost", lost);
}

}  // namespace

std::string report_json(const Report& report, double scale) {
  std::string text;
  Json plain(text);
  BoundedJson json(plain.open('{'), scale);
  const std::int64_t origin_ns = report.trigger_ns;
  json.text("made_by", "fr-dump " CONTPROF_VERSION).flag("is_squeezed", scale < 1);
  json.object("trigger", [&] {
    json.text("kind", report.trigger.kind).text("reason", report.trigger.reason, 1000);
    json.text("time", format_utc(report.trigger.time_ns, "%Y-%m-%d %H:%M:%S UTC"));
  });
  json.object("explanation", [&] { add_explanation(json, report.explanation); });
  json.object("focus", [&] {
    json.number("begin_ms", in_ms(report.focus.begin_ns - origin_ns));
    json.number("end_ms", in_ms(report.focus.end_ns - origin_ns));
  });
  if (const std::optional<Subject>& subject = report.subject) {
    json.object("subject", [&] {
      json.text("name", listed_name(subject)).text("args", subject->args);
      json.number("tid", subject->tid).number("limit_ms", subject->limit_ms);
      json.flag("unfinished", subject->unfinished);
      add_peers(json, report, origin_ns - report.shown.front().shift_ns);
    });
  }
  json.rows("processes", report.shown, report.process_count, 32, [&](const ProcessReport& one) {
    BoundedJson share(plain, &one == &report.shown.front() ? scale : scale / 3);
    add_process(share, one, origin_ns);
  });
  json.rows("ranks", report.ranks, report.process_count, 2048,
            [&](const RankRow& row) { add_rank(json, row); });
  json.object("timeline", [&] { add_timeline(json, report.timeline, origin_ns); });
  plain.close('}');
  return text;
}

}  // namespace contprof::html
