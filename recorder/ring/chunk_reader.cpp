#include "recorder/ring/chunk_reader.h"

#include <algorithm>

namespace contprof {

std::vector<std::uint64_t> written_by_slot(const RingView& view, Lane lane) {
  std::vector<std::uint64_t> written;
  for (const Slot& slot : view.slots()) {
    written.push_back(slot.written[index_of(lane)].load(std::memory_order_acquire));
  }
  return written;
}

// The counts were read first, so every event that they include is in a chunk already.
std::vector<ListedChunk> list_chunks(const RingView& view, Lane lane,
                                     std::span<const std::uint64_t> written,
                                     std::span<const std::uint64_t> from) {
  std::vector<ListedChunk> chunks;
  const std::span<const ChunkHeader> headers = view.chunk_headers(lane);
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
    if (!from.empty() && first + events <= from[slot]) continue;
    const std::uint32_t bytes =
        std::min(ChunkHeader::bytes(committed), view.geometry().lanes[index_of(lane)].chunk_bytes);
    chunks.push_back({sequence, index, events, bytes, slot, first, latest_end});
  }
  std::sort(chunks.begin(), chunks.end(),
            [](const ListedChunk& a, const ListedChunk& b) { return a.sequence < b.sequence; });
  return chunks;
}

bool copy_chunk(const RingView& view, Lane lane, const ListedChunk& chunk, std::string& bytes) {
  bytes.resize(chunk.bytes);
  load_shared(bytes.data(), view.chunk(lane, chunk.index).data(), chunk.bytes);
  std::atomic_thread_fence(std::memory_order_acquire);
  const std::uint64_t state = view.chunk_headers(lane)[chunk.index].state.load(kRelaxed);
  return ChunkHeader::sequence(state) == chunk.sequence;
}

bool ChunkEvents::next() {
  if (!decoder_.next(record_)) return false;
  frames_ = {};
  if (decoder_.has_stack()) {
    std::vector<Frame>& stack = last_stacks_[record_.tid];
    stack.resize(std::min(stack.size(), record_.shared_frames));
    for (RecordFrame frame; decoder_.next_frame(frame);) {
      stack.push_back({text(Vocabulary::kCode, frame.function), text(Vocabulary::kCode, frame.file),
                       frame.line});
    }
    frames_ = stack;
  }
  return true;
}

}  // namespace contprof
