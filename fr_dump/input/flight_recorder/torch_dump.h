// A TorchDump is what one rank's file of PyTorch's own flight recorder says.
#pragma once

#include <map>
#include <string>

#include "dump/rank_status/digest.h"
#include "fr_dump/input/common/data_tree.h"

namespace contprof::flight_recorder {

struct TorchDump {
  // A dump may list only unfinished calls, and old ones age out, so a group can have no channel.
  struct Group {
    std::vector<RankRun> members;
    bool is_default = false;
    // These two are from pg_status. By torch's version, it counts collectives from 1, or sends and
    // receives if one came last, or all calls from 0.
    std::optional<std::int64_t> enqueued;
    std::optional<std::int64_t> completed;
    // What turns those into the numbers of collectives, if this rank's entries show it.
    std::optional<std::int64_t> offset;
    // A send or a receive tells how many collectives came before it.
    std::uint64_t collectives = 0;
  };

  std::string file;
  RankDigest digest;  // its end is that of its last entry
  std::map<std::string, Group> groups;
};

// `text` is the file's first bytes, after gunzip.
bool is_head_of_dump(std::string_view text);
// The rank is taken from the name. These throw BadData, which names the file.
TorchDump read_dump(const std::string& path);
TorchDump read_dump(const std::string& name, ReadBytes read, const DataLimits& limits);

}  // namespace contprof::flight_recorder
