// JobInputs gathers the dumps and log lines of a distributed job's ranks.
#pragma once

#include <string>
#include <vector>

#include "fr_dump/input/flight_recorder/torch_dump.h"
#include "fr_dump/input/job/rank_set.h"
#include "fr_dump/model/recording.h"

namespace contprof {

class JobInputs {
 public:
  // These throw std::runtime_error, which names the file and the mend.
  void add_dump(const std::string& path);
  void add_log(const std::string& path);  // "-" is stdin
  // These count only if no rank has a dump or a log line of ours, which say more.
  void add_torch_dump(const std::string& path);
  // It must outlive this. A cut is left out, since the calls at its edge look unfinished.
  void add_recording(Recording& process);

  bool has_ranks() const { return !inputs_.empty() || !torch_dumps_.empty(); }
  bool has_others() const { return !incidents_without_rank_.empty(); }
  bool is_empty() const { return !has_ranks() && !has_others(); }
  RankSet choose() const;
  void warn(std::string warning) { warnings_.push_back(std::move(warning)); }
  const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  std::vector<RankInput> inputs_;
  std::vector<flight_recorder::TorchDump> torch_dumps_;
  std::vector<std::string> incidents_without_rank_;  // one for each dump
  std::vector<std::string> warnings_;
};

RankSet ranks_among(std::span<Recording> recordings);
// The same, but empty unless several of them are whole dumps of ranks.
RankSet ranks_if_several(std::span<Recording> recordings);

}  // namespace contprof
