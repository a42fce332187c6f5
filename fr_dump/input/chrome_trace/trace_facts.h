// TraceFacts are what a trace says about itself, outside its events.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "dump/recording_info.h"
#include "fr_dump/input/chrome_trace/json_scanner.h"

namespace contprof::chrome_trace {

struct TraceFacts {
  std::int64_t base_ns = 0;
  std::string host;
  std::optional<RankInfo> rank;
  std::map<std::string, std::vector<std::uint32_t>> groups;
  // If fr-dump wrote the trace: the recordings that it shows, and their pids in it.
  std::vector<RecordingInfo> own;
  std::vector<std::uint32_t> own_pids;

  void add(std::string_view key, const Value& value);
};

}  // namespace contprof::chrome_trace
