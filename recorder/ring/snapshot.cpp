#include "recorder/ring/snapshot.h"

#include <algorithm>
#include <unordered_set>

#include "base/clock.h"
#include "recorder/ring/name_table.h"

namespace contprof {
namespace {

struct EntryText {
  std::uint32_t name_id;
  std::size_t name_bytes;
  std::string text;
};

// Ends with an acquire fence.
EntryText read_entry_text(const OpenEntry& entry) {
  EntryText copy{};
  for (int tries = 0; tries < 100; ++tries) {
    const std::uint8_t revision = entry.revision.load(std::memory_order_acquire);
    copy.name_id = entry.name_id.load(kRelaxed);
    copy.name_bytes = entry.name_bytes.load(kRelaxed);
    copy.text.resize(
        std::min(copy.name_bytes + entry.args_bytes.load(kRelaxed), entry.text.size()));
    load_shared(copy.text.data(), entry.text.data(), copy.text.size());
    std::atomic_thread_fence(std::memory_order_acquire);
    if (revision % 2 == 0 && entry.revision.load(kRelaxed) == revision) return copy;
  }
  // Its thread stopped half-way through relabelling it. The range matters more than its text.
  return {copy.name_id, 0, {}};
}

std::optional<Activity> read_entry(const RingView& view, const OpenEntry& entry, Ticks began_by) {
  const std::uint32_t state = entry.state.load(std::memory_order_acquire);
  if ((state & OpenEntry::kPhaseMask) != OpenEntry::kOpen) return std::nullopt;
  Activity range;
  range.start = within_reach(entry.start.load(kRelaxed));
  if (range.start > began_by) return std::nullopt;
  range.category = entry.category.load(kRelaxed);
  range.flags = entry.flags.load(kRelaxed) | kUnfinished;
  range.tid = entry.tid.load(kRelaxed);
  range.number = entry.number.load(kRelaxed);
  range.advanced = std::max(range.start, entry.advanced.load(kRelaxed));
  range.in_task =
      entry.key.load(kRelaxed) == OpenEntry::kTaskKey && range.category == Category::kSpan;
  const auto [name_id, name_bytes, text] = read_entry_text(entry);

  // With acquire: if it has just ended, the caller must find its record or its notice.
  if (entry.state.load(std::memory_order_acquire) != state ||
      index_of(range.category) >= kCategories.size() || name_bytes > text.size()) {
    return std::nullopt;
  }
  range.name = name_id != 0 ? name_text(view, traits(range.category).vocabulary, name_id)
                            : std::string_view(text).substr(0, name_bytes);
  range.args = text.substr(name_bytes);
  return range;
}

// Entries are handed out in turn, so those in use are mostly just behind the cursor. This goes
// back from there until it has met them all, which spares a cache miss for each of the thousands
// of others. An entry is counted before it gets its start, so one that began before `time`, which
// has passed, is among those counted.
template <typename Visit>
void for_each_shared_entry(const RingView& view, Ticks time, Visit visit) {
  constexpr Ticks kClockSlack = ticks_from_ms(0.01);
  const auto entries = view.open_entries().subspan(view.geometry().first_shared_open());
  const std::size_t cursor = view.header().shared_open_cursor.load() % entries.size();
  std::uint32_t unmet = view.header().shared_open_in_use.load();
  for (std::size_t back = 1; back <= entries.size() && unmet != 0; ++back) {
    const OpenEntry& entry = entries[(cursor + entries.size() - back) % entries.size()];
    if ((entry.state.load(std::memory_order_acquire) & OpenEntry::kPhaseMask) != OpenEntry::kOpen) {
      continue;
    }
    if (entry.start.load(kRelaxed) < time - kClockSlack) --unmet;
    visit(entry);
  }
}

}  // namespace

std::vector<Activity> read_open_ranges(const RingView& view, Ticks began_by, Ticks time) {
  std::vector<Activity> ranges;
  const auto read = [&](const OpenEntry& entry) {
    if (auto range = read_entry(view, entry, began_by)) ranges.push_back(std::move(*range));
  };
  const std::size_t slots = view.used_slots().size();
  for (const OpenEntry& entry : view.open_entries().first(slots * kOpenPerSlot)) read(entry);
  const std::ptrdiff_t own = std::ssize(ranges);
  for_each_shared_entry(view, within_reach(time), read);
  std::reverse(ranges.begin() + own, ranges.end());  // for those that began in the same tick

  std::stable_sort(ranges.begin(), ranges.end(),
                   [](const Activity& a, const Activity& b) { return a.start < b.start; });
  std::unordered_set<std::uint32_t> threads_in_torch;
  for (Activity& range : ranges) {
    range.end = time;
    if ((range.flags & kOverlapping) != 0) continue;
    range.inside_torch = threads_in_torch.contains(range.tid);
    if (from_torch(range.category)) threads_in_torch.insert(range.tid);
  }
  return ranges;
}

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

// A dump spends most of its time here, and the compiler would inline little in so large a unit.
[[gnu::flatten]] void Snapshot::read_chunk(std::string_view bytes, std::uint32_t events,
                                           const Visitor& visit) {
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
