#include "recorder/ring/follower.h"

#include <algorithm>
#include <utility>

namespace contprof {

void Follower::read(Ticks until, const SteadyWallClock& clock, const Visitor& visit) {
  std::vector<std::uint64_t> written;
  const std::vector<ListedChunk> chunks = list_unread(written);
  // An end later than this is a source's mistake, and waiting for it would hold up its slot.
  const Ticks listed_by = now();
  std::vector<bool> waits(written.size());
  for (const ListedChunk& chunk : chunks) {
    if (waits[chunk.slot] || !copy_chunk(view_, lane_, chunk, bytes_)) continue;
    const std::uint32_t first_new = claim(chunk);
    ChunkEvents events(view_, bytes_);
    for (std::uint32_t i = 0; i < chunk.events && events.next(); ++i) {
      if (i < first_new) continue;
      if (events.record().end > until && events.record().end <= listed_by) {
        waits[chunk.slot] = true;
        give_back(chunk, i);
        break;
      }
      visit(events.event(clock));
    }
  }
  const std::lock_guard lock(mutex_);
  for (std::uint32_t slot = 0; slot < written.size(); ++slot) {
    if (!waits[slot]) skip_to(slot, written[slot]);
  }
}

void Follower::skip_overwritten() {
  // Held throughout, so that no chunk is claimed between the listing and the skipping. One that
  // was copied just before it was overwritten is then counted here, and not delivered.
  const std::lock_guard lock(mutex_);
  std::vector<std::uint64_t> oldest = written_by_slot(view_, lane_);
  for (const ListedChunk& chunk : list_chunks(view_, lane_, oldest, next_)) {
    oldest[chunk.slot] = std::min(oldest[chunk.slot], chunk.first_ordinal);
  }
  for (std::uint32_t slot = 0; slot < oldest.size(); ++slot) skip_to(slot, oldest[slot]);
}

std::uint64_t Follower::take_missed() {
  const std::lock_guard lock(mutex_);
  return std::exchange(missed_, 0);
}

std::vector<ListedChunk> Follower::list_unread(std::vector<std::uint64_t>& written) {
  const std::lock_guard lock(mutex_);
  written = written_by_slot(view_, lane_);
  return list_chunks(view_, lane_, written, next_);
}

void Follower::skip_to(std::uint32_t slot, std::uint64_t ordinal) {
  if (ordinal > next_[slot]) missed_ += ordinal - std::exchange(next_[slot], ordinal);
}

// Returns the place in the chunk of the first event that is now the caller's to deliver.
std::uint32_t Follower::claim(const ListedChunk& chunk) {
  const std::lock_guard lock(mutex_);
  skip_to(chunk.slot, chunk.first_ordinal);
  std::uint64_t& next = next_[chunk.slot];
  const std::uint64_t done = std::min<std::uint64_t>(next - chunk.first_ordinal, chunk.events);
  next = std::max(next, chunk.first_ordinal + chunk.events);
  return static_cast<std::uint32_t>(done);
}

void Follower::give_back(const ListedChunk& chunk, std::uint32_t first_unread) {
  const std::lock_guard lock(mutex_);
  if (next_[chunk.slot] == chunk.first_ordinal + chunk.events) {
    next_[chunk.slot] = chunk.first_ordinal + first_unread;
  } else {  // skip_overwritten() has moved on since the claim
    missed_ += chunk.events - first_unread;
  }
}

}  // namespace contprof
