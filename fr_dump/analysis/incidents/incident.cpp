#include "fr_dump/analysis/incidents/incident.h"

#include <fmt/core.h>

#include "fr_dump/analysis/explain/common/render.h"
#include "fr_dump/analysis/explain/explain.h"
#include "fr_dump/input/common/data_tree.h"
#include "fr_dump/input/job/job_inputs.h"
#include "fr_dump/model/wording.h"
#include "recorder/args.h"

namespace contprof::incidents {
namespace {

Incident::Finding read_finding(const DataValue& value) {
  const auto text = [](const DataValue& one) { return std::string(one.text()); };
  const DataValue& where = value["where"];
  Incident::Finding finding{text(value["cause"]),
                            text(value["summary"]),
                            value["ms"].number().value_or(0),
                            {},
                            text(where["op"]),
                            value["rank"].integer(),
                            text(value["evidence"]),
                            text(value["advice"])};
  if (!where["function"].is_none()) {
    finding.where = {text(where["function"]), text(where["file"]),
                     static_cast<std::uint32_t>(where["line"].integer().value_or(0))};
  }
  return finding;
}

}  // namespace

std::string Incident::headline() const {
  if (findings.empty() || findings.front().summary == summary) return summary;
  return fmt::format("{}. {}: {}", summary, format_ms(findings.front().ms),
                     findings.front().summary);
}

std::string incident_json(std::span<Recording> processes, bool with_usual) {
  const RecordingInfo& first = processes.front().info();
  const RankSet ranks = ranks_among(processes);
  explain::Explanation explanation = explain::explain({ranks, processes, {}});
  if (with_usual) explain::add_usual(processes, explanation);
  explanation.incident = first.trigger.incident;
  std::map<std::string, std::string> labels;
  std::vector<std::string> files;
  for (const Recording& process : processes) {
    labels.insert(process.info().labels.begin(), process.info().labels.end());
    files.push_back(process.path());
  }
  std::string text;
  Json json(text);
  explain::add_fields(json.open('{'), explanation);
  add_fields(json.key("trigger").open('{'), first.trigger);
  json.close('}').field("host", first.host).field("labels", labels).field("files", files);
  const std::string_view trace =
      explanation.comparison ? text_arg(explanation.comparison->args, "traceparent") : "";
  json.key("traceparent");
  (trace.empty() ? json.raw("null") : json.value(trace)).close('}');
  return text + "\n";
}

Incident read_incident(ReadBytes read, std::string path) {
  constexpr std::size_t kMostBytes = std::size_t{16} << 20;
  const DataTree tree = read_data(std::move(read), {kMostBytes, 8 * kMostBytes});
  const DataValue& root = tree.root();
  const std::optional<std::int64_t> time_ns = root["trigger"]["time_ns"].integer();
  if (!time_ns || *time_ns < 0 || root["verdict"].text().empty())
    throw BadData("it is not an incident's JSON");
  Incident incident;
  incident.id = root["incident"].text();
  incident.time_ns = *time_ns;
  incident.host = root["host"].text();
  incident.trigger_kind = root["trigger"]["kind"].text();
  root["labels"].for_each_pair([&incident](const DataValue& name, const DataValue& value) {
    incident.labels.emplace(name.text(), value.text());
  });
  incident.verdict = root["verdict"].text();
  incident.summary = root["summary"].text();
  for (const DataValue* finding : root["findings"].list())
    incident.findings.push_back(read_finding(*finding));
  incident.file_count = root["files"].list().size();
  incident.missing_ranks = root["missing_ranks"].list().size();
  incident.path = std::move(path);
  return incident;
}

std::vector<Incident> explain_incidents(std::span<const Recording> processes) {
  std::map<std::string, std::vector<Recording>> by_id;
  for (const Recording& process : processes)
    by_id[process.info().trigger.incident].push_back(process);
  std::vector<Incident> incidents;
  for (auto& [id, own] : by_id) {
    std::stable_partition(own.begin(), own.end(), [](const Recording& one) {
      return one.info().trigger.kind != TriggerKind::kPeer;
    });
    const std::string json = incident_json(own, /*with_usual=*/false);
    incidents.push_back(read_incident(read_from(json), own.front().path()));
  }
  return incidents;
}

}  // namespace contprof::incidents
