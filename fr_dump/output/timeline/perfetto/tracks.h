#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string_view>
#include <utility>

#include "fr_dump/output/timeline/perfetto/packets.h"
#include "fr_dump/output/timeline/trace_writer.h"

namespace contprof::pftrace {

// Small, since every event has one.
using TrackId = std::uint32_t;

// Numbers the tracks, and writes their descriptors.
class TrackTable {
 public:
  explicit TrackTable(Packets& packets);

  void name_process(std::uint32_t pid, std::string_view name, std::string_view label,
                    std::uint64_t position);
  void name_thread(TraceTrack place, std::string_view name, std::uint32_t position);

  TrackId of_process(std::uint32_t pid) { return numbered(processes_[pid]); }
  TrackId of_thread(TraceTrack place) { return numbered(threads_[{place.pid, place.tid}]); }
  TrackId of_counter(std::uint32_t pid, std::string_view name);
  TrackId global();
  TrackId new_beside(TrackId other, std::string_view name) { return add(other, name, false); }

 private:
  TrackId numbered(TrackId& id) { return id != 0 ? id : id = ++last_id_; }
  TrackId add(TrackId parent, std::string_view name, bool is_counter);

  Packets& packets_;
  TrackId last_id_ = 0;
  TrackId global_ = 0;
  std::map<std::uint32_t, TrackId> processes_;
  std::map<std::pair<std::uint32_t, std::uint32_t>, TrackId> threads_;
  TextCache<TrackId> counters_;
};

}  // namespace contprof::pftrace
