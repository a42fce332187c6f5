#pragma once

#include <string>

#include "fr_dump/output/common/trace_args.h"
#include "fr_dump/output/timeline/perfetto/packets.h"

namespace contprof::pftrace {

// Writes arguments as an event's debug annotations, with their names and texts interned.
class Annotations {
 public:
  explicit Annotations(Packets& packets) : packets_(packets) {}

  void append(std::string& track_event, const TraceArgs& args);

 private:
  std::string encode_recorded(const TraceArgs& args);

  Packets& packets_;
  TextCache<std::string> encoded_;
};

}  // namespace contprof::pftrace
