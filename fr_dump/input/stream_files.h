// StreamFiles are the files of one stream. Their names say which of them a range of time needs.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dump/stream/file_name.h"
#include "fr_dump/input/cut.h"

namespace contprof {

class StreamFiles {
 public:
  // In any order, and then normalize().
  void add(const std::string& path, const StreamFileName& name);
  void normalize();

  // These two go by the newest file that can be read.
  std::optional<RecordingInfo> header() const;
  std::optional<std::int64_t> end_ns() const;
  std::int64_t begin_ns() const;
  std::vector<StoredFile> files_for(Period range) const;

 private:
  struct NamedFile {
    std::string path;
    StreamFileName name;
  };

  bool has_ended_before(std::int64_t ns) const;

  std::array<std::vector<NamedFile>, kLanes.size()> lanes_;  // in order
};

}  // namespace contprof
