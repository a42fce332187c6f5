#include "recorder/sources/nvtx/started_ranges.h"

#include <array>
#include <atomic>
#include <optional>

#include "recorder/sources/nvtx/range.h"

namespace contprof::nvtx {
namespace {

constexpr std::size_t kSlots = 1024;
// The spare slots keep searches short.
constexpr std::size_t kMostOpen = kSlots * 3 / 4;
constexpr nvtxRangeId_t kFree = 0;
// Nobody waits for such a slot, so a fork that catches one loses only the slot.
constexpr nvtxRangeId_t kBusy = 1;

// A range's slot is its id modulo kSlots.
constinit std::array<std::atomic<nvtxRangeId_t>, kSlots> ids{};
// Optional, so that they start as zeros and take no room in the library's file.
constinit std::array<std::optional<Range>, kSlots> ranges{};
constinit std::atomic<nvtxRangeId_t> next_id{kBusy + 1};
constinit std::atomic<std::size_t> open_count{0};

bool claim(std::size_t slot) {
  nvtxRangeId_t held = ids[slot].load(kRelaxed);
  const bool is_full = open_count.load(kRelaxed) >= kMostOpen;
  const bool suits = is_full ? held > kBusy : held == kFree;
  if (!suits || !ids[slot].compare_exchange_strong(held, kBusy)) return false;
  if (is_full) {
    if (const auto& old = ranges[slot]) old->give_up(kOverlapping);
  } else {
    open_count.fetch_add(1, kRelaxed);
  }
  return true;
}

}  // namespace

nvtxRangeId_t unused_range_id() { return next_id.fetch_add(1, kRelaxed); }

nvtxRangeId_t start_range(const Label& label) {
  for (std::size_t tries = 0; tries < kSlots; ++tries) {
    const nvtxRangeId_t id = unused_range_id();
    const std::size_t slot = id % kSlots;
    if (!claim(slot)) continue;
    ranges[slot].emplace(Range{{}, label}).begin(kOverlapping);
    ids[slot].store(id, std::memory_order_release);
    return id;
  }
  count_loss(Loss::kTooManyOpen);
  return unused_range_id();
}

void end_started_range(nvtxRangeId_t id) {
  const std::size_t slot = id % kSlots;
  if (id <= kBusy || !ids[slot].compare_exchange_strong(id, kBusy)) return;
  if (const auto& range = ranges[slot]) range->end(kOverlapping);
  ids[slot].store(kFree, std::memory_order_release);
  open_count.fetch_sub(1, kRelaxed);
}

}  // namespace contprof::nvtx
