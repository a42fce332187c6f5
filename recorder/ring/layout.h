// This is the ring's layout in shared memory: its vocabulary, and who may make each transition.
//
//   Header | ControlBlock | groups | memory | Slot[] | OpenEntry[] | ThreadName[] | name tables |
//   ChunkHeader[] | chunks
//
// Three invariants hold throughout:
//  1. A writer never waits. It takes no lock and allocates nothing, and its only system call
//     wakes the sampler. One that stalls or dies keeps only its own chunks and entries from others.
//  2. A reader never writes. It copies, then checks that what it copied was not reused.
//  3. A chunk can be decoded with nothing but the name tables, which only ever grow. Text
//     that does not fit there is spelled out in the record.
//
// The segment starts as zeros, which is a valid state of everything but the Header's fixed
// part. It holds offsets, never pointers, so another process can read it.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

#include "base/clock.h"
#include "recorder/event.h"
#include "recorder/loss.h"
#include "recorder/ring/shared_bytes.h"

namespace contprof {

inline constexpr std::array<char, 8> kRingMagic{'c', 'o', 'n', 't', 'r', 'i', 'n', 'g'};
inline constexpr std::uint32_t kRingVersion = 2;
inline constexpr std::uint64_t kSmallestRing = std::uint64_t{1} << 20;
inline constexpr std::uint64_t kLargestRing = std::uint64_t{64} << 30;
inline constexpr std::uint32_t kSmallestChunk = 4096;
inline constexpr std::uint32_t kControlBlockBytes = 20480;
inline constexpr std::uint32_t kMaxSlots = 1024;
inline constexpr std::uint32_t kOpenPerSlot = 12;
inline constexpr std::uint32_t kMaxSharedOpen = 8192;
inline constexpr std::uint32_t kMaxOpenEntries = kMaxSlots * kOpenPerSlot + kMaxSharedOpen;

struct ControlBlock;  // control_block.h

// Where everything is. Offsets count bytes from the start of the segment.
struct Geometry {
  struct NameArea {
    std::uint64_t index_at;  // by id, an atomic u32: 0, or 1 + the offset of an entry in the text
    std::uint64_t text_at;   // entries: u16 length, the bytes, a zero byte
    std::uint32_t max_names;
    std::uint32_t text_bytes;
  };
  struct LaneArea {
    std::uint64_t headers_at;
    std::uint64_t chunks_at;
    std::uint32_t chunk_count;
    std::uint32_t chunk_bytes;

    std::uint64_t bytes() const { return std::uint64_t{chunk_count} * chunk_bytes; }
  };

  std::uint64_t total_bytes;
  std::uint64_t control_block_at;
  std::uint64_t groups_at;  // each process group, and its last collectives
  std::uint64_t groups_bytes;
  std::uint64_t memory_at;  // memory_area.h
  std::uint64_t memory_bytes;
  std::uint64_t slots_at;
  std::uint64_t open_at;  // kOpenPerSlot entries for each slot, then the shared ones
  std::uint64_t thread_names_at;
  std::uint32_t slot_count;
  std::uint32_t shared_open_count;
  std::uint64_t thread_name_count;
  std::array<NameArea, kVocabularyCount> names;
  std::array<LaneArea, kLanes.size()> lanes;

  // Divides `total_bytes`, from kSmallestRing to kLargestRing. A slot pins one chunk of each
  // lane, so there are at most a quarter as many slots as a lane has chunks.
  static Geometry for_size(std::uint64_t total_bytes);

  std::uint32_t first_shared_open() const { return slot_count * kOpenPerSlot; }
};

struct alignas(64) LaneState {
  std::atomic<std::uint64_t> cursor;  // a ticket for each try at claiming a chunk
  std::atomic<Ticks> horizon;         // nothing that ended after this has been overwritten
};

struct Header {
  // Fixed before the first event.
  std::array<char, 8> magic;
  std::uint32_t version;
  std::uint32_t pid;
  Geometry geometry;
  std::array<char, 72> host;  // zero-terminated, like `program`
  std::array<char, 120> program;
  Ticks window;
  ClockSync first_sync;
  std::uint64_t ticks_per_cycle;  // as in clock.h

  Published<ClockSync> latest_sync;
  std::array<LaneState, kLanes.size()> lanes;
  alignas(64) std::atomic<Ticks> overview_threshold;
  std::atomic<std::uint64_t> threshold_raises;
  std::atomic<std::uint64_t> names_moved_to_detail;
  alignas(64) std::atomic<std::uint32_t> slots_ever_used;  // slots from here on are untouched
  std::atomic<std::uint32_t> shared_open_in_use;
  std::atomic<std::uint32_t> shared_open_cursor;  // where the search for a free one goes on
  // By Loss. Readers work out the three kinds of overwriting from Slot::written.
  alignas(64) std::array<std::atomic<std::uint64_t>, 64> lost;
};
static_assert(kLosses.size() <= std::tuple_size_v<decltype(Header::lost)>);

// The right to write. A thread takes a slot at its first event and gives it back when it
// exits. The next owner carries on in the same chunks, so short-lived threads waste none.
struct alignas(64) Slot {
  // Events ever committed, by lane. An event's place in this count is its ordinal.
  std::array<std::atomic<std::uint64_t>, kLanes.size()> written;
  std::atomic<std::uint32_t> tid;  // its owner, or 0
  // When it last ran an op that no asyncio task could be named for. See NoticeQueue::trace_ops.
  std::atomic<Ticks> unowned_op;
};

// A chunk is a run of records (record.h) from one slot.
//
//   unused or sealed --any writer, by CAS--> claiming --that writer--> owned --its slot--> sealed
//
// Only the owner appends. It stores a whole record, then `committed` with release. A reader
// loads `state`, copies the committed bytes, and trusts them if the sequence is unchanged.
struct alignas(64) ChunkHeader {
  static constexpr std::uint64_t kUnused = 0;
  static constexpr std::uint64_t kClaiming = 1;
  static constexpr std::uint64_t owned(std::uint64_t sequence) { return sequence << 1 | 1; }
  static constexpr std::uint64_t sealed(std::uint64_t sequence) { return sequence << 1; }
  static constexpr std::uint64_t sequence(std::uint64_t state) { return state >> 1; }
  static constexpr bool is_held(std::uint64_t state) { return (state & 1) != 0; }

  static constexpr std::uint64_t pack(std::uint32_t events, std::uint32_t bytes) {
    return std::uint64_t{events} << 32 | bytes;
  }
  static constexpr std::uint32_t events(std::uint64_t committed) { return committed >> 32; }
  static constexpr std::uint32_t bytes(std::uint64_t committed) { return committed & 0xffffffff; }

  std::atomic<std::uint64_t> state;
  std::atomic<std::uint64_t> committed;
  std::atomic<std::uint64_t> first_ordinal;
  std::atomic<std::uint32_t> slot;
  // Set when it is sealed.
  std::atomic<Ticks> latest_end;
  std::atomic<std::uint64_t> sealed_at_ticket;
};

// A range that has begun and not ended. It is kept out of the chunks because the range that
// matters most is the one that never ends.
//
//   free --the slot's owner; if shared, any writer by CAS--> filling --> open --its ender--> free
//
// The phase is the low two bits of `state`, which only counts up, so that a reader can tell
// an entry that was reused from one that stayed open. The ender commits the range's record
// before it frees the entry: a reader that looks here first, and at chunks second, misses none.
struct alignas(64) OpenEntry {
  static constexpr std::uint32_t kPhaseMask = 3;
  static constexpr std::uint32_t kFree = 0;
  static constexpr std::uint32_t kFilling = 1;
  static constexpr std::uint32_t kOpen = 2;
  // The key of a span that shares its thread with the spans of other tasks.
  static constexpr std::uint64_t kTaskKey = 1;

  std::atomic<std::uint32_t> state;
  std::atomic<std::uint32_t> tid;
  std::atomic<Ticks> start;
  std::atomic<std::uint64_t> number;
  std::atomic<std::uint64_t> key;      // lets a source recognise its own range
  std::atomic<Ticks> advanced;         // its last progress; before `start`, an earlier use's
  std::atomic<std::uint32_t> name_id;  // 0 if the name is in `text`
  std::atomic<Category> category;
  std::atomic<Flags> flags;
  std::atomic<std::uint8_t> depth;  // its place on its thread's stack of nested ranges
  std::atomic<std::uint8_t> name_bytes;
  std::atomic<std::uint8_t> args_bytes;
  std::atomic<std::uint8_t> revision;  // odd while the name and arguments are being replaced
  std::array<char, 206> text;          // the name, then as much of the arguments as fits
};
static_assert(sizeof(OpenEntry) == 256);

struct ThreadName {
  std::uint32_t tid;
  std::array<char, 52> text;  // zero-terminated
};

// Typed access to a mapped segment. It keeps its own copy of the geometry, so nothing that
// happens to the segment can send it out of bounds.
class RingView {
 public:
  RingView(std::byte* base, const Geometry& geometry) : base_(base), geometry_(geometry) {}

  const Geometry& geometry() const { return geometry_; }
  Header& header() const { return *at<Header>(0); }
  ControlBlock& control_block() const { return *at<ControlBlock>(geometry_.control_block_at); }
  std::span<std::byte> groups() const {
    return {at<std::byte>(geometry_.groups_at), geometry_.groups_bytes};
  }
  std::span<std::byte> memory() const {
    return {at<std::byte>(geometry_.memory_at), geometry_.memory_bytes};
  }
  std::span<Slot> slots() const { return {at<Slot>(geometry_.slots_at), geometry_.slot_count}; }
  std::span<Slot> used_slots() const {
    return slots().first(std::min(header().slots_ever_used.load(), geometry_.slot_count));
  }
  std::span<OpenEntry> open_entries() const {
    return {at<OpenEntry>(geometry_.open_at),
            geometry_.first_shared_open() + geometry_.shared_open_count};
  }
  std::span<Published<ThreadName>> thread_names() const {
    return {at<Published<ThreadName>>(geometry_.thread_names_at), geometry_.thread_name_count};
  }
  std::span<std::atomic<std::uint32_t>> name_index(Vocabulary vocabulary) const {
    const auto& area = geometry_.names[index_of(vocabulary)];
    return {at<std::atomic<std::uint32_t>>(area.index_at), area.max_names};
  }
  std::span<char> name_text(Vocabulary vocabulary) const {
    const auto& area = geometry_.names[index_of(vocabulary)];
    return {at<char>(area.text_at), area.text_bytes};
  }
  std::span<ChunkHeader> chunk_headers(Lane lane) const {
    const auto& area = geometry_.lanes[index_of(lane)];
    return {at<ChunkHeader>(area.headers_at), area.chunk_count};
  }
  std::span<char> chunk(Lane lane, std::size_t index) const {
    const auto& area = geometry_.lanes[index_of(lane)];
    return {at<char>(area.chunks_at + index * area.chunk_bytes), area.chunk_bytes};
  }

 private:
  template <typename T>
  T* at(std::uint64_t offset) const {
    return reinterpret_cast<T*>(base_ + offset);
  }

  std::byte* base_;
  Geometry geometry_;
};

}  // namespace contprof
