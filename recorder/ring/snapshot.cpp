#include "recorder/ring/snapshot.h"

#include <algorithm>

#include "base/reach.h"
#include "recorder/ring/open_reader.h"
#include "recorder/ring/ring_clock.h"

namespace contprof {

Snapshot::Snapshot(const RingView& view, Ticks since, Ticks until)
    : view_(view),
      since_(since),
      until_(until),
      clock_(clock_of(view.header())),
      open_(read_open_ranges(view, until, until)) {
  for (const Activity& range : open_) {
    open_keys_.emplace(range.start, range.tid, range.category, name_key(range.name));
    open_starts_.set(static_cast<std::size_t>(range.start) % open_starts_.size());
  }
  for (const Lane lane : kLanes) lanes_[index_of(lane)] = list_lane(lane);
}

Snapshot::LaneList Snapshot::list_lane(Lane lane) const {
  const std::vector<std::uint64_t> written = written_by_slot(view_, lane);
  LaneList list{list_chunks(view_, lane, written)};
  for (const std::uint64_t count : written) list.written += count;
  list.horizon = view_.header().lanes[index_of(lane)].horizon.load(std::memory_order_acquire);
  return list;
}

void Snapshot::read_open(const Visitor& visit) const {
  for (const Activity& range : open_) visit(open_event(range, clock_));
}

void Snapshot::read(Lane lane, const Visitor& visit) {
  LaneList& list = lanes_[index_of(lane)];
  std::string bytes;
  for (const ListedChunk& chunk : list.chunks) {
    if (chunk.latest_end < since_) {
      before_window_ += chunk.events;
    } else if (copy_chunk(view_, lane, chunk, bytes)) {
      read_chunk(bytes, chunk.events, visit);
    } else {
      overwritten_while_reading_ += chunk.events;
      list.horizon = std::max(list.horizon, std::min(chunk.latest_end, until_));
    }
  }
}

void Snapshot::read_chunk(std::string_view bytes, std::uint32_t events, const Visitor& visit) {
  for (ChunkEvents chunk(view_, bytes); events > 0 && chunk.next(); --events) {
    Record& record = chunk.record();
    if (record.start > until_ || was_seen_open(chunk)) continue;
    if (record.end < since_) {
      ++before_window_;
      continue;
    }
    if (record.end > until_) {
      record.end = until_;
      record.flags |= kUnfinished;
    }
    record.start = within_reach(record.start);
    record.end = within_reach(record.end);
    visit(chunk.event(clock_));
  }
}

bool Snapshot::was_seen_open(const ChunkEvents& events) const {
  const Record& record = events.record();
  return open_starts_[static_cast<std::size_t>(record.start) % open_starts_.size()] &&
         open_keys_.contains({record.start, record.tid, record.category, name_key(events.name())});
}

RingUsage Snapshot::usage() const {
  const Header& header = view_.header();
  RingUsage usage;
  for (std::size_t i = 0; i < usage.lost.size(); ++i) usage.lost[i] = header.lost[i].load(kRelaxed);
  usage.lost[index_of(Loss::kOverwrittenDuringDump)] = overwritten_while_reading_;
  usage.before_window = before_window_;
  usage.overview_threshold_ms = to_seconds(header.overview_threshold.load(kRelaxed)) * 1e3;
  usage.threshold_raises = header.threshold_raises.load(kRelaxed);
  usage.names_moved_to_detail = header.names_moved_to_detail.load(kRelaxed);

  for (const Lane lane : kLanes) {
    const LaneList& list = lanes_[index_of(lane)];
    const Geometry::LaneArea& area = view_.geometry().lanes[index_of(lane)];
    LaneUsage& used = usage.lanes[index_of(lane)];
    const Ticks complete_since = std::max({list.horizon, header.first_sync.ticks, since_});
    std::uint64_t recent_bytes = 0;
    for (const ListedChunk& chunk : list.chunks) {
      used.events += chunk.events;
      used.bytes += chunk.bytes;
      if (chunk.latest_end >= complete_since) recent_bytes += chunk.bytes;
    }
    used.held_s = to_seconds(std::max<Ticks>(until_ - complete_since, 0));
    used.written = list.written;
    used.capacity = area.bytes();
    used.laps =
        static_cast<double>(header.lanes[index_of(lane)].cursor.load(kRelaxed)) / area.chunk_count;
    const Loss loss = lane == Lane::kDetail ? Loss::kDetailOverwritten : Loss::kOverviewOverwritten;
    usage.lost[index_of(loss)] = used.written - std::min(used.events, used.written);

    if (lane == Lane::kDetail) {
      // A chunk is only sure to survive three quarters of a lap.
      const double lane_bytes = static_cast<double>(recent_bytes) / std::max(used.held_s, 1e-3) *
                                to_seconds(header.window) * 4 / 3;
      const double ring_mib = lane_bytes / static_cast<double>(area.bytes()) *
                              static_cast<double>(view_.geometry().total_bytes) / kSmallestRing;
      usage.buffer_for_window =
          (static_cast<std::uint64_t>(std::min(ring_mib, 1e12)) + 1) * kSmallestRing;
    }
  }
  return usage;
}

}  // namespace contprof
