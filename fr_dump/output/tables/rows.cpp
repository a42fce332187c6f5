#include "dump/recording_info.h"
#include "fr_dump/model/job_clock.h"
#include "fr_dump/output/tables/event_rows.h"
#include "fr_dump/output/tables/row.h"
#include "recorder/loss.h"

namespace contprof::tables {
namespace {

std::optional<double> seconds_held(const CoverageInfo& coverage, const std::string& lane) {
  const auto found = coverage.held_s.find(lane);
  return found != coverage.held_s.end() ? std::optional(found->second) : std::nullopt;
}

void write_description(const RecordingInfo& info, std::int64_t shift_ns, Row& row, RowSink& sink) {
  const bool knows_world = info.rank && info.rank->world_size != 0;
  knows_world ? row.set(Column::kWorldSize, info.rank->world_size) : row.clear(Column::kWorldSize);
  row.set_text(Column::kProgram, info.program);
  row.set_text(Column::kJob, info.job);
  row.set(Column::kStart, info.begin_ns + shift_ns);
  row.set(Column::kEnd, info.end_ns + shift_ns);
  const std::string kind = info.trigger.kind.name();
  row.set_text(Column::kTriggerKind, kind);
  row.set_text(Column::kTriggerReason, info.trigger.reason);
  row.set(Column::kTriggerTime, info.trigger.time_ns + shift_ns);
  row.set_text(Column::kIncident, info.trigger.incident);
  row.set(Column::kClockShift, shift_ns);
  row.set_real(Column::kOverviewHeld, seconds_held(info.coverage, "overview"));
  row.set_real(Column::kDetailHeld, seconds_held(info.coverage, "detail"));
  std::string text;
  Json json(text);
  add_fields(json.open('{'), info);
  json.close('}');
  row.set_json(Column::kInfo, text);
  sink.add(Table::kProcesses, row);
}

void write_findings(const incidents::Incident& incident, RowSink& sink) {
  Row row;
  row.set_text(Column::kIncident, incident.id);
  row.set(Column::kTriggerTime, incident.time_ns);
  row.set_text(Column::kTriggerKind, incident.trigger_kind);
  row.set_text(Column::kHost, incident.host);
  std::string labels;
  Json(labels).value(incident.labels);
  row.set_json(Column::kLabels, labels);
  row.set_text(Column::kVerdict, incident.verdict);
  row.set_text(Column::kDump, incident.path);
  row.set_text(Column::kSummary, incident.summary);
  std::int64_t position = 1;
  row.set(Column::kPosition, position);
  if (incident.findings.empty()) sink.add(Table::kFindings, row);
  const auto set_if_any = [&row](Column column, std::string_view text) {
    text.empty() ? row.clear(column) : row.set_text(column, text);
  };
  for (const incidents::Incident::Finding& finding : incident.findings) {
    const CodeLine where = finding.where.value_or(CodeLine());
    row.set(Column::kPosition, position++);
    row.set_text(Column::kCause, finding.cause);
    row.set_text(Column::kSummary, finding.summary);
    row.set_real(Column::kMs, finding.ms);
    set_if_any(Column::kFunction, where.function);
    set_if_any(Column::kFile, where.file);
    where.line != 0 ? row.set(Column::kLine, where.line) : row.clear(Column::kLine);
    set_if_any(Column::kOp, finding.op);
    finding.rank ? row.set(Column::kRank, *finding.rank) : row.clear(Column::kRank);
    set_if_any(Column::kEvidence, finding.evidence);
    set_if_any(Column::kAdvice, finding.advice);
    sink.add(Table::kFindings, row);
  }
}

// What a filter has left of a recording would be explained wrongly.
std::vector<incidents::Incident> incidents_of(std::span<Recording> processes) {
  const auto is_filtered = [](const Recording& one) { return one.info().coverage.filtered; };
  if (std::ranges::any_of(processes, is_filtered)) return {};
  return incidents::explain_incidents(processes);
}

bool wants_launches(TableSet wanted) {
  return wanted[index_of(Table::kKernels)] || wanted[index_of(Table::kTransfers)] ||
         wanted[index_of(Table::kCudaCalls)] || wanted[index_of(Table::kOtherEvents)];
}

class WantedOnly final : public RowSink {
 public:
  WantedOnly(TableSet wanted, RowSink& sink) : wanted_(wanted), sink_(sink) {}
  void add(Table table, const Row& row) override {
    if (wanted_[index_of(table)]) sink_.add(table, row);
  }

 private:
  TableSet wanted_;
  RowSink& sink_;
};

}  // namespace

void write_process_rows(const RecordingInfo& info, std::int64_t shift_ns, Row& row, RowSink& sink) {
  write_description(info, shift_ns, row, sink);
  for (const auto& [tid, name] : info.threads) {
    row.set(Column::kTid, tid);
    row.set_text(Column::kName, name);
    sink.add(Table::kThreads, row);
  }
  for (const auto& [name, count] : info.coverage.lost) {
    if (count == 0) continue;
    row.set_text(Column::kName, name);
    row.set(Column::kCount, static_cast<std::int64_t>(count));
    const LossTraits* loss = loss_named(name);
    loss != nullptr ? row.set_text(Column::kMeaning, loss->meaning) : row.clear(Column::kMeaning);
    sink.add(Table::kLosses, row);
  }
}

bool read_rows(std::span<Recording> processes, const ExportOptions& options, TableSet wanted,
               RowSink& sink) {
  const JobClock clock(processes);
  WantedOnly filtered(wanted, sink);
  EventRows rows(filtered, wanted);
  for (Recording& process : processes) {
    process.with_source([&](StoredSource& source) {
      std::optional<GpuLinks> links;
      if (wants_launches(wanted)) links.emplace(source);
      rows.begin_process(process, clock.shift_of(process.info()).ns, links ? &*links : nullptr);
      source.read(rows);
    });
  }
  if (wanted[index_of(Table::kFindings)]) {
    for (const auto& incident :
         options.incidents != nullptr ? *options.incidents : incidents_of(processes))
      write_findings(incident, sink);
  }
  return rows.omits_gaps();
}

}  // namespace contprof::tables
