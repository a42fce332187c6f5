#include "base/text.h"
#include "dump/dump_folder.h"
#include "fr_dump/analysis/explain/common/render.h"
#include "fr_dump/analysis/explain/memory/diagnosis.h"
#include "fr_dump/analysis/stats/stats_json.h"
#include "fr_dump/output/html/report.h"
#include "fr_dump/output/html/timeline.h"
#include "recorder/loss.h"

namespace contprof::html {
namespace {

using stats::BoundedJson;

void add_lines(BoundedJson& json, std::string_view key, const std::vector<std::string>& lines) {
  json.rows(key, lines, lines.size(), 40,
            [&](const std::string& line) { json.text("text", line, 2000); });
}

void add_identity(BoundedJson& json, const RecordingInfo& info) {
  json.text("host", info.host, 100).text("program", info.program, 100).number("pid", info.pid);
  if (info.rank) json.number("rank", info.rank->rank);
  if (!info.engine.empty()) json.text("engine", info.engine, 100).text("role", info.role, 100);
}

std::vector<std::pair<std::string, std::uint64_t>> losses_of(const CoverageInfo& coverage) {
  std::vector<std::pair<std::string, std::uint64_t>> losses;
  for (const auto& [name, count] : coverage.lost) {
    if (count != 0) losses.emplace_back(name, count);
  }
  return losses;
}

void add_recording(BoundedJson& json, const Recording& process) {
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
    if (const LossTraits* known = loss_named(loss.first)) json.text("meaning", known->meaning);
  });
  json.rows("sources", info.sources, info.sources.size(), 100, [&](const auto& source) {
    json.text("name", source.first).text("status", source.second, 1000);
  });
  add_lines(json, "left_out", coverage.left_out);
  add_lines(json, "warnings", process.warnings());
}

void add_flame(BoundedJson& json, std::string_view key, const FlameTree& tree, std::size_t most) {
  json.rows(key, tree.nodes, tree.of, most, [&](const FlameTree::Node& node) {
    json.number("parent", node.parent).text("label", node.label, 200).number("ms", node.slow_ms);
    if (node.healthy_ms > 0) json.number("healthy_ms", node.healthy_ms);
  });
}

void add_memory(BoundedJson& json, const MemoryReport& report, std::int64_t origin_ns) {
  const memory::History& history = report.history;
  json.text("use", explain::use_text(report));
  json.rows("history", history, history.size(), 400, [&](const memory::Row& row) {
    json.number("ms", to_ms(row.end_ns - origin_ns)).number("own", row.own_high);
    json.number("used", row.used_high).number("limit", row.limit).number("workers", row.workers);
    json.number("steps", row.steps);
  });
  if (report.heap.begin_ns == 0) return;
  json.object("sampled", [&] {
    json.period({report.heap.begin_ns, report.heap.end_ns}, origin_ns);
  });
  const std::vector<explain::Holder> holders = explain::holders_among(report.heap.sites);
  json.rows("holders", holders, holders.size(), 50, [&](const explain::Holder& holder) {
    json.text("name", holder.path.lines.empty() ? "(no Python stack)" : holder.path.text());
    json.text("what", holder.what()).number("bytes", holder.bytes);
  });
}

void add_process(BoundedJson& json, const ProcessReport& one, std::int64_t trigger_ns) {
  const std::int64_t origin_ns = trigger_ns - one.shift_ns;
  add_recording(json.text("clock_note", one.clock_note), *one.process);
  stats::add_stats(json, one.stats, origin_ns);
  if (one.memory) json.object("memory", [&] { add_memory(json, *one.memory, origin_ns); });
  json.rows("latencies", one.latencies, one.latencies.size(), 32,
            [&](const stats::Trend& trend) { stats::add_trend(json, trend, origin_ns); });
  json.object("flames", [&] {
    json.number("peer_count", one.flames.baseline_count);
    add_flame(json, "own", one.flames.own, 3000);
    add_flame(json, "others", one.flames.others, 1000);
    add_flame(json, "all", one.flames.all, 1000);
  });
}

void add_rank(BoundedJson& json, const RankRow& row) {
  const RecordingInfo& info = row.process->info();
  add_identity(json, info);
  json.text("unit", row.unit, 100);
  json.object("usual", [&] { stats::add_step_time(json, row.usual); });
  json.object("incident", [&] { stats::add_step_time(json, row.incident); });
  json.number("collective_count", row.collective_count).number("collective_ms", row.collective_ms);
  json.number("gpu_busy_ms", row.gpu_busy_ms).number("gpu_span_ms", row.gpu_span_ms);
  double lost = 0;
  for (const auto& [name, count] : info.coverage.lost) lost += static_cast<double>(count);
  json.number("lost", lost);
}

constexpr std::size_t kMostPageBytes = 4'900'000;

std::string page_of(const Report& report, double scale) {
  const std::pair<std::string_view, std::string> parts[] = {
      {"{{title}}", explain::html_text(report.explanation.summary, 160)},
      {"{{findings}}", explain::explanation_html(report.explanation)},
      // Only a "<" could end the script element, or change how it is parsed.
      {"{{data}}", replacing(report_json(report, scale), "<", "\\u003c")},
  };
  std::string page;
  std::string_view rest = page_template();
  for (const auto& [mark, text] : parts) {
    const std::size_t at = rest.find(mark);
    page.append(rest.substr(0, at)).append(text);
    rest.remove_prefix(at + mark.size());
  }
  return page.append(rest);
}

}  // namespace

std::string report_json(const Report& report, double scale) {
  std::string text;
  Json plain(text);
  BoundedJson json(plain.open('{'), scale);
  const std::int64_t origin_ns = report.trigger_ns;
  json.text("made_by", "fr-dump " CONTPROF_VERSION).flag("is_squeezed", scale < 1);
  json.object("trigger", [&] {
    json.text("kind", report.trigger.kind.name()).text("reason", report.trigger.reason, 1000);
    json.text("time", format_utc(report.trigger.time_ns, "%Y-%m-%d %H:%M:%S UTC"));
  });
  json.object("explanation", [&] { add_fields(plain, explain::shortened(report.explanation)); });
  json.number("finding_count", report.explanation.findings.size());
  json.object("focus", [&] { json.period(report.focus, origin_ns); });
  if (const std::optional<Subject>& subject = report.subject) {
    json.object("subject", [&] {
      json.text("name", listed_name(subject)).text("args", subject->args);
      json.number("tid", subject->tid).number("limit_ms", subject->limit_ms);
      json.flag("unfinished", subject->unfinished);
      const auto& comparison = report.explanation.comparison;
      const auto baseline = comparison ? comparison->baseline : std::vector<ThreadPeriod>();
      json.rows("peers", baseline, baseline.size(), 64, [&](const ThreadPeriod& one) {
        json.period(one.time, origin_ns - report.shown.front().shift_ns);
      });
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

void write_html(std::span<Recording> processes, const ExportOptions& options, Output& output) {
  const Report report = gather_report(processes, options.request);
  // All that the data holds is cut by the scale, so this ends.
  for (double scale = 1;; scale *= 0.7) {
    const std::string page = page_of(report, scale);
    if (page.size() <= kMostPageBytes) return output.write(page);
  }
}

}  // namespace contprof::html
