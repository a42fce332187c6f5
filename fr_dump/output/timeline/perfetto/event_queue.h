// Perfetto has no event for a whole slice, and an end closes whatever began last on its track. So
// an EventQueue puts events in order, with their ends in between.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <queue>
#include <string>
#include <string_view>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <vector>

#include "fr_dump/model/spill/external_sorter.h"
#include "fr_dump/model/spill/text_store.h"
#include "fr_dump/output/timeline/perfetto/packets.h"
#include "fr_dump/output/timeline/trace_layout.h"

namespace contprof::timeline::perfetto {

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

class EventQueue {
 public:
  // An arrow's start sorts just before its slice, and becomes a part of it.
  enum class Kind : std::uint8_t { kArrowStart, kSlice, kCounter };

  struct Item {
    std::int64_t start_ns;
    std::int64_t end_ns;
    std::int64_t order;  // see SlicePlace
    TrackId track;
    TextStore::Id fields;  // of a TrackEvent, without its type and track
    bool on_device;        // so that at equal times an arrow starts before it ends
    Kind kind;

    auto key() const { return std::tuple(start_ns, on_device, -end_ns, track, order, kind); }
  };

  EventQueue(Packets& packets, TrackTable& tracks) : packets_(packets), tracks_(tracks) {}

  TextStore& fields() { return fields_; }
  void add(const Item& item) { items_.add(item); }
  void write();

 private:
  struct OpenSlices {
    std::vector<std::int64_t> ends;  // of the open slices, outermost first
    TrackId overflow = 0;
  };
  using End = std::pair<std::int64_t, TrackId>;

  void write_slice(const Item& slice);
  void end_slices_until(std::int64_t ns);
  void write_event(std::int64_t ns, std::uint32_t type, TrackId track);

  Packets& packets_;
  TrackTable& tracks_;
  TextStore fields_;
  ExternalSorter<Item> items_;
  std::unordered_map<TrackId, OpenSlices> nests_;
  std::priority_queue<End, std::vector<End>, std::greater<>> ends_;
  std::string arrows_;  // for the next slice
  std::string event_;
};

}  // namespace contprof::timeline::perfetto
