#include "recorder/ring/snapshot.h"

#include <algorithm>
#include <unordered_map>

#include "recorder/ring/name_table.h"
#include "recorder/ring/open_reader.h"

namespace contprof {
namespace {

WallClock clock_of(const Header& header) {
  std::optional<ClockSync> latest;
  for (int tries = 0; tries < 100 && !latest; ++tries) latest = header.latest_sync.try_load();
  return {header.first_sync, latest.value_or(header.first_sync), header.ticks_per_cycle != 0};
}

// An open entry may hold only the start of a long name.
std::string_view name_key(std::string_view name) { return name.substr(0, 200); }

}  // namespace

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
  for (const Lane lane : kLanes) lanes_[index_of(lane)] = list_chunks(lane);
}

Snapshot::LaneList Snapshot::list_chunks(Lane lane) const {
  LaneList list;
  // The counts come first, so every event that they include is in a chunk already.
  std::vector<std::uint64_t> written;
  for (const Slot& slot : view_.slots()) {
    written.push_back(slot.written[index_of(lane)].load(std::memory_order_acquire));
    list.written += written.back();
  }

  const std::span<const ChunkHeader> headers = view_.chunk_headers(lane);
  for (std::uint32_t index = 0; index < headers.size(); ++index) {
    const ChunkHeader& header = headers[index];
    const std::uint64_t state = header.state.load(std::memory_order_acquire);
    const std::uint64_t sequence = ChunkHeader::sequence(state);
    const std::uint64_t committed = header.committed.load(std::memory_order_acquire);
    const std::uint64_t first = header.first_ordinal.load(kRelaxed);
    const std::uint32_t slot = header.slot.load(kRelaxed);
    const Ticks latest_end =
        ChunkHeader::is_held(state) ? kNever : header.latest_end.load(kRelaxed);
    std::atomic_thread_fence(std::memory_order_acquire);
    if (sequence == 0 || ChunkHeader::sequence(header.state.load(kRelaxed)) != sequence ||
        slot >= written.size() || first >= written[slot]) {
      continue;
    }
    const auto events = static_cast<std::uint32_t>(
        std::min<std::uint64_t>(ChunkHeader::events(committed), written[slot] - first));
    const std::uint32_t bytes =
        std::min(ChunkHeader::bytes(committed), view_.geometry().lanes[index_of(lane)].chunk_bytes);
    list.chunks.push_back({sequence, index, events, bytes, latest_end});
  }
  std::sort(list.chunks.begin(), list.chunks.end(),
            [](const ListedChunk& a, const ListedChunk& b) { return a.sequence < b.sequence; });
  list.horizon = view_.header().lanes[index_of(lane)].horizon.load(std::memory_order_acquire);
  return list;
}

void Snapshot::read_open(const Visitor& visit) const {
  for (const Activity& range : open_) {
    visit({range.category,
           range.flags,
           range.tid,
           clock_.ns(range.start),
           clock_.ns(until_),
           range.number,
           range.name,
           range.args,
           {}});
  }
}

void Snapshot::read(Lane lane, const Visitor& visit) {
  LaneList& list = lanes_[index_of(lane)];
  std::string bytes;
  for (const ListedChunk& chunk : list.chunks) {
    if (chunk.latest_end < since_) {
      before_window_ += chunk.events;
    } else if (copy_chunk(lane, chunk, bytes)) {
      read_chunk(bytes, chunk.events, visit);
    } else {
      overwritten_while_reading_ += chunk.events;
      list.horizon = std::max(list.horizon, std::min(chunk.latest_end, until_));
    }
  }
}

bool Snapshot::copy_chunk(Lane lane, const ListedChunk& chunk, std::string& bytes) const {
  bytes.resize(chunk.bytes);
  load_shared(bytes.data(), view_.chunk(lane, chunk.index).data(), chunk.bytes);
  std::atomic_thread_fence(std::memory_order_acquire);
  const std::uint64_t state = view_.chunk_headers(lane)[chunk.index].state.load(kRelaxed);
  return ChunkHeader::sequence(state) == chunk.sequence;
}

void Snapshot::read_chunk(std::string_view bytes, std::uint32_t events, const Visitor& visit) {
  std::unordered_map<std::uint32_t, std::vector<Frame>> last_stacks;
  RecordDecoder decoder(bytes);
  Record record;
  for (; events > 0 && decoder.next(record); --events) {
    std::span<const Frame> frames;
    if (decoder.has_stack()) {
      std::vector<Frame>& stack = last_stacks[record.tid];
      stack.resize(std::min(stack.size(), record.shared_frames));
      for (RecordFrame frame; decoder.next_frame(frame);) {
        stack.push_back({text(Vocabulary::kCode, frame.function),
                         text(Vocabulary::kCode, frame.file), frame.line});
      }
      frames = stack;
    }
    if (record.start > until_ || was_seen_open(record)) continue;
    if (record.end < since_) {
      ++before_window_;
      continue;
    }
    if (record.end > until_) {
      record.end = until_;
      record.flags |= kUnfinished;
    }
    const Vocabulary vocabulary = traits(record.category).vocabulary;
    visit({record.category, record.flags, record.tid, clock_.ns(record.start),
           clock_.ns(record.end), record.number, text(vocabulary, record.name),
           text(vocabulary, record.args), frames});
  }
}

std::string_view Snapshot::text(Vocabulary vocabulary, const Name& name) const {
  return name.id != 0 ? name_text(view_, vocabulary, name.id) : name.text;
}

bool Snapshot::was_seen_open(const Record& record) const {
  return open_starts_[static_cast<std::size_t>(record.start) % open_starts_.size()] &&
         open_keys_.contains({record.start, record.tid, record.category,
                              name_key(text(traits(record.category).vocabulary, record.name))});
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
