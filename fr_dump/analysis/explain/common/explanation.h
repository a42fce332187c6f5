// What `fr-dump --explain` says.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "dump/json.h"
#include "dump/rank_status/digest.h"
#include "fr_dump/model/coverage.h"

namespace contprof {

struct CollectiveName {
  std::string group;
  std::uint64_t sequence = 0;
  std::string kind;
};

struct Finding {
  std::string cause = "collective";
  std::string verdict;  // docs/explain.md lists them
  double ms = 0;
  std::optional<CodeLine> where;
  std::vector<CodeLine> callers;  // of `where`, in the user's code, innermost first
  std::optional<CodeLine> via;    // where the slow span waited, if `where` is in another thread
  std::string op;                 // the op or kernel, if one is to blame
  std::string behind;             // the cause there, if `where` was reached through a wait
  std::string summary;
  std::vector<std::string> evidence;
  std::optional<std::uint32_t> rank;  // at fault, if one can be named
  std::vector<std::uint32_t> ranks;   // all that the summary is about
  std::optional<CollectiveName> collective;
};

// Where a rank's digest came from.
struct Origin {
  std::uint32_t rank = 0;
  std::string file;
  std::string incident;
};

// The range whose time is explained, and what it was compared with.
struct Comparison {
  Subject subject;
  std::size_t process = 0;  // an index into those that were given
  double ms = 0;
  double usual_ms = 0;  // the peers' median; 0 without peers
  std::size_t peer_count = 0;
  std::string likeness;       // what the peers share besides the name, such as "batch_size near 8"
  std::vector<Period> peers;  // those that were looked into
  std::vector<std::uint32_t> peer_tids;
};

struct Explanation {
  std::string verdict;  // the first finding's, or why there is none
  std::string summary;
  std::vector<Finding> findings;  // the most telling first
  std::optional<Comparison> comparison;
  std::string incident;
  std::uint32_t world_size = 0;
  std::vector<Origin> used;            // by rank
  std::vector<std::string> namesakes;  // files of the incident whose rank another has too
  std::vector<std::uint32_t> missing_ranks;
  std::vector<std::string> notes;  // on what was used and left out
};

std::string explanation_text(const Explanation& explanation);
// Only the largest finding of a slow span.
std::string short_explanation_text(const Explanation& explanation);
std::string explanation_json(const Explanation& explanation);
void add_fields(Json& json, const Explanation& explanation);

}  // namespace contprof
