#pragma once

#include <cstdint>
#include <functional>
#include <queue>
#include <string>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "fr_dump/model/spill/spill_sorter.h"
#include "fr_dump/model/spill/text_store.h"
#include "fr_dump/output/timeline/perfetto/tracks.h"

namespace contprof::pftrace {

// Perfetto has no event for a whole slice, and an end closes whatever began last on its track. So
// events are put in order, and their ends go in between.
class Timeline {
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

  Timeline(Packets& packets, TrackTable& tracks) : packets_(packets), tracks_(tracks) {}

  TextStore& fields() { return fields_; }
  void add(const Item& item) { items_.add(item); }
  void write();

 private:
  struct Nest {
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
  SpillSorter<Item> items_;
  std::unordered_map<TrackId, Nest> nests_;
  std::priority_queue<End, std::vector<End>, std::greater<>> ends_;
  std::string arrows_;  // for the next slice
  std::string event_;
};

}  // namespace contprof::pftrace
