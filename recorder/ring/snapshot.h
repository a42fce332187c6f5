// A Snapshot is the ring as it stood at one instant. Making one stops no writer: it notes the open
// ranges and how many events each slot has written. Whatever of those is gone by the time it is
// read is counted, so events written = events read + before_window + overwritten.
#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "recorder/ring/chunk_reader.h"
#include "recorder/ring/layout.h"
#include "recorder/ring/notice_queue.h"

namespace contprof {

// Gives the clock of any process's ring, as of its latest upkeep.
inline WallClock clock_of(const Header& header) {
  std::optional<ClockSync> latest;
  for (int tries = 0; tries < 100 && !latest; ++tries) latest = header.latest_sync.try_load();
  return {header.first_sync, latest.value_or(header.first_sync), header.ticks_per_cycle != 0};
}

// The ranges that are open now and began by `began_by`, earliest first, as of `time`.
std::vector<Activity> read_open_ranges(const RingView& view, Ticks began_by, Ticks time);

struct LaneUsage {
  double held_s = 0;          // how far back it is complete, within the time asked for
  std::uint64_t events = 0;   // in its chunks now
  std::uint64_t bytes = 0;    // that those take
  std::uint64_t written = 0;  // events ever
  std::uint64_t capacity = 0;
  double laps = 0;
};

struct RingUsage {
  std::array<LaneUsage, kLanes.size()> lanes;
  std::array<std::uint64_t, kLosses.size()> lost{};
  std::uint64_t before_window = 0;  // events read and left out for their age
  // The ring size that would hold the whole window in detail, at the recent rate.
  std::uint64_t buffer_for_window = 0;
  double overview_threshold_ms = 0;
  std::uint64_t threshold_raises = 0;
  std::uint64_t names_moved_to_detail = 0;
};

// The result refers to the range's text.
template <typename Clock>
Event open_event(const Activity& range, const Clock& clock) {
  return {range.category,
          range.flags,
          range.tid,
          clock.ns(range.start),
          clock.ns(range.end),
          range.number,
          range.name,
          range.args,
          {}};
}

// An open entry may hold only the start of a long name, so this is what can be compared.
inline std::string_view name_key(std::string_view name) { return name.substr(0, 200); }

class Snapshot {
 public:
  using Visitor = std::function<void(const Event&)>;

  // Covers events that end from `since` on, and begin by `until`, which has just passed.
  // Ranges that end after `until` are clipped there, as unfinished.
  Snapshot(const RingView& view, Ticks since, Ticks until);

  const WallClock& clock() const { return clock_; }
  void read_open(const Visitor& visit) const;
  // Call it once for each lane. A thread's events come in the order in which they were written.
  void read(Lane lane, const Visitor& visit);
  // It accounts for what has been read so far.
  RingUsage usage() const;

 private:
  struct LaneList {
    std::vector<ListedChunk> chunks;  // oldest first
    std::uint64_t written = 0;
    Ticks horizon = 0;
  };

  LaneList list_lane(Lane lane) const;
  void read_chunk(std::string_view bytes, std::uint32_t events, const Visitor& visit);
  bool was_seen_open(const ChunkEvents& events) const;

  RingView view_;
  Ticks since_;
  Ticks until_;
  WallClock clock_;
  std::vector<Activity> open_;
  // A range that was seen open may have been committed since, and must not come twice.
  std::set<std::tuple<Ticks, std::uint32_t, Category, std::string_view>> open_keys_;
  std::bitset<1 << 14> open_starts_;  // spares most events the search
  std::array<LaneList, kLanes.size()> lanes_;
  std::uint64_t overwritten_while_reading_ = 0;
  std::uint64_t before_window_ = 0;
};

}  // namespace contprof
