#include "recorder/ring/lane_writer.h"

#include "base/text.h"
#include "recorder/args.h"
#include "recorder/ring/ring.h"

namespace contprof {
namespace {

std::size_t max_size(const Record& record, std::size_t kept_frames) {
  std::size_t size = max_encoded_size(record);
  for (const RecordFrame& frame : record.stack.subspan(kept_frames)) {
    size += max_encoded_size(frame);
  }
  return size;
}

void raise_to(std::atomic<Ticks>& value, Ticks floor) {
  Ticks seen = value.load(kRelaxed);
  while (seen < floor && !value.compare_exchange_weak(seen, floor, kRelaxed)) {
  }
}

}  // namespace

LaneWriter::LaneWriter(Ring& ring, Lane lane, std::uint32_t slot)
    : written_(ring.view().slots()[slot].written[index_of(lane)]),
      ring_(ring),
      lane_(lane),
      slot_(slot) {}

std::uint64_t LaneWriter::append(Record record) {
  shorten_text(record);
  std::size_t kept = record.shared_in_chunk == sequence_ ? record.shared_frames : 0;
  bool whole_stack = true;
  if (max_size(record, kept) > room()) {
    kept = 0;
    const std::size_t capacity = ring_.view().geometry().lanes[index_of(lane_)].chunk_bytes;
    for (std::size_t size = max_size(record, 0); size > capacity; whole_stack = false) {
      size -= max_encoded_size(record.stack.front());
      record.stack = record.stack.subspan(1);
      record.flags |= kStackCut;
    }
    seal();
    if (!claim()) {
      ring_.count(Loss::kNoFreeChunk);
      return 0;
    }
  }
  commit(encode(next_, record, kept, context_), record.end);
  return whole_stack ? sequence_ : 0;
}

void LaneWriter::shorten_text(Record& record) {
  static_assert(kMaxInlineText + kMaxArgsBytes + 64 <= kSmallestChunk);
  const bool long_name = record.name.id == 0 && record.name.text.size() > kMaxInlineText;
  const bool long_args = record.args.id == 0 && record.args.text.size() > kMaxArgsBytes;
  if (long_name) record.name.text = cut_utf8(record.name.text, kMaxInlineText);
  if (long_args) record.args.text = record.args.text.substr(0, kMaxArgsBytes);
  if (long_name || long_args) ring_.count(Loss::kTextCut);
}

void LaneWriter::seal() {
  if (chunk_ == nullptr) return;
  if (lane_ == Lane::kOverview) ring_.governor().charge({begin_, next_}, now() - claimed_at_);
  const LaneState& lane = ring_.view().header().lanes[index_of(lane_)];
  chunk_->latest_end.store(latest_end_, kRelaxed);
  chunk_->sealed_at_ticket.store(lane.cursor.load(kRelaxed), kRelaxed);
  chunk_->state.store(ChunkHeader::sealed(sequence_), std::memory_order_release);
  chunk_ = nullptr;
  begin_ = next_ = limit_ = nullptr;
  sequence_ = 0;
}

bool LaneWriter::claim() {
  const RingView& view = ring_.view();
  const std::span<ChunkHeader> chunks = view.chunk_headers(lane_);
  LaneState& lane = view.header().lanes[index_of(lane_)];
  // A quiet thread may seal its chunk just ahead of the cursor. Taking it then would lose
  // that thread's newest events, so a chunk rests for most of a lap first.
  const std::uint64_t rest = chunks.size() * 3 / 4;

  for (std::size_t tries = 0; tries < 4 * chunks.size(); ++tries) {
    const std::uint64_t ticket = lane.cursor.fetch_add(1, kRelaxed);
    const std::size_t index = ticket % chunks.size();
    ChunkHeader& chunk = chunks[index];
    std::uint64_t state = chunk.state.load(std::memory_order_acquire);
    if (ChunkHeader::is_held(state)) continue;
    if (state != ChunkHeader::kUnused) {
      if (ticket < chunk.sealed_at_ticket.load(kRelaxed) + rest) continue;
      // Before the chunk vanishes, so that a reader who misses it sees the new horizon.
      raise_to(lane.horizon, chunk.latest_end.load(kRelaxed));
    }
    if (!chunk.state.compare_exchange_strong(state, ChunkHeader::kClaiming,
                                             std::memory_order_acq_rel)) {
      continue;
    }
    // A reader that copies any byte stored after this fence also sees the changed state.
    std::atomic_thread_fence(std::memory_order_release);
    sequence_ = ticket + 1;
    chunk.committed.store(0, kRelaxed);
    chunk.first_ordinal.store(ordinal_, kRelaxed);
    chunk.slot.store(slot_, kRelaxed);
    chunk.state.store(ChunkHeader::owned(sequence_), std::memory_order_release);

    const std::span<char> bytes = view.chunk(lane_, index);
    chunk_ = &chunk;
    begin_ = next_ = bytes.data();
    limit_ = begin_ + bytes.size();
    context_ = {};
    latest_end_ = 0;
    events_ = 0;
    claimed_at_ = now();
    return true;
  }
  return false;
}

}  // namespace contprof
