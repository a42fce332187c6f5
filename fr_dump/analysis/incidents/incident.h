// An Incident is one trigger's dumps with their explanation, as the JSON beside the dumps has it.
#pragma once

#include "fr_dump/analysis/explain/common/explanation.h"
#include "fr_dump/input/common/text_reader.h"

namespace contprof::incidents {

struct Incident {
  struct Finding {
    std::string cause;
    std::string summary;
    double ms = 0;
    std::optional<CodeLine> where;
    std::string op;
    std::optional<std::int64_t> rank;
    std::string evidence;
    std::string advice;
  };

  std::string id;
  std::int64_t time_ns = 0;
  std::string host;
  std::string trigger_kind;
  std::map<std::string, std::string> labels;
  std::string verdict;
  std::string summary;
  std::vector<Finding> findings;
  std::size_t file_count = 0;
  std::size_t missing_ranks = 0;
  std::string path;  // of its JSON, or else of a dump

  // The first finding's, or else the verdict.
  const std::string& cause() const { return findings.empty() ? verdict : findings.front().cause; }
  // The summary, with the first finding if that says more.
  std::string headline() const;
};

// `processes` are the incident's recordings, with the triggering one first.
std::string incident_json(std::span<Recording> processes, bool with_usual);
// Throws BadData.
Incident read_incident(ReadBytes read, std::string path);
// One for each incident that these recordings are of. Those with none count as one.
std::vector<Incident> explain_incidents(std::span<const Recording> processes);

// A row for each, and their counts by cause, line and label.
std::string listing_text(std::span<const Incident> incidents);
std::string listing_json(std::span<const Incident> incidents);

}  // namespace contprof::incidents
