// RingDumps reads rings as inputs, for --pid or by their files.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "dump/events.h"
#include "recorder/ring/ring_file.h"

namespace contprof {

// A ring can be read only once, and exporters read several times, so it goes to a dump first.
class RingDumps {
 public:
  // Unless `keep`, the dumps last only as long as this object.
  explicit RingDumps(bool keep) : keep_(keep) {}

  // If the process is dead and its ring is gone, these are the dumps of its last incident.
  std::vector<std::string> of_process(pid_t pid, bool whole_job, const std::string& ring_dir);
  // Replaces each path that names a ring.
  std::vector<std::string> replace_rings(std::vector<std::string> paths);
  const std::vector<std::string>& notes() const { return notes_; }

 private:
  std::vector<std::string> capture(const RingFiles& rings);
  std::string save(EventSource& source, const RecordingInfo& info);

  bool keep_;
  std::vector<FileDescriptor> nameless_;
  std::vector<std::string> notes_;
};

}  // namespace contprof
