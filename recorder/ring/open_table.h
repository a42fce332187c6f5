// An OpenTable hands out OpenEntries: a slot's own if it has one free, else one of the shared ones.
// It has no state outside the ring, so each writer keeps a copy beside its own hot fields.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <span>

#include "recorder/ring/layout.h"

namespace contprof {

// One use of one OpenEntry.
struct OpenRef {
  static constexpr std::uint32_t kNone = 0xffffffff;

  std::uint32_t index = kNone;
  std::uint32_t state = 0;  // the entry's state while this use is open

  explicit operator bool() const { return index != kNone; }
  bool operator==(const OpenRef&) const = default;
};

class OpenTable {
 public:
  explicit OpenTable(const RingView& view)
      : entries_(view.open_entries()),
        first_shared_(view.geometry().first_shared_open()),
        header_(view.header()) {}

  OpenEntry& operator[](std::uint32_t index) const { return entries_[index]; }

  // The caller fills the entry, then publishes it. The entry that matches a range's depth is
  // nearly always free, which spares the usual case a search.
  OpenRef claim(std::uint32_t slot, std::uint32_t depth) {
    const OpenRef ref = try_claim_own(slot * kOpenPerSlot + std::min(depth, kOpenPerSlot - 1));
    return ref ? ref : claim_any(slot);
  }

  void publish(OpenRef ref) const {
    entries_[ref.index].state.store(ref.state, std::memory_order_release);
  }

  bool is_open(OpenRef ref) const {
    return entries_[ref.index].state.load(std::memory_order_acquire) == ref.state;
  }

  // The open use of `index`, if it has this key.
  OpenRef find(std::uint32_t index, std::uint64_t key) const {
    if (index >= entries_.size()) return {};
    const std::uint32_t state = entries_[index].state.load(std::memory_order_acquire);
    const bool matches = (state & OpenEntry::kPhaseMask) == OpenEntry::kOpen &&
                         entries_[index].key.load(std::memory_order_relaxed) == key;
    return {matches ? index : OpenRef::kNone, state};
  }

  // The same among the slots' own entries, beginning with the likeliest slot.
  OpenRef search(std::uint32_t slot, std::uint64_t key) const;

  void free(OpenRef ref) {
    free_own(entries_[ref.index], ref);
    if (ref.index < first_shared_) return;
    // A reader that sees none in use skips them, and must then find this one's record.
    header_.shared_open_in_use.fetch_sub(1, std::memory_order_release);
  }

  // For a slot's own entries. The first gives the state to publish, or kFree if it is in use.
  static std::uint32_t try_claim_own(OpenEntry& entry) {
    const std::uint32_t seen = entry.state.load(std::memory_order_acquire);
    if ((seen & OpenEntry::kPhaseMask) != OpenEntry::kFree) [[unlikely]] {
      return OpenEntry::kFree;
    }
    entry.state.store(seen | OpenEntry::kFilling, std::memory_order_relaxed);
    std::atomic_thread_fence(std::memory_order_release);
    return seen | OpenEntry::kOpen;
  }
  static void free_own(OpenEntry& entry, OpenRef ref) {
    entry.state.store((ref.state | OpenEntry::kPhaseMask) + 1, std::memory_order_release);
  }

 private:
  OpenRef try_claim_own(std::uint32_t index) {
    const std::uint32_t state = try_claim_own(entries_[index]);
    return {state != OpenEntry::kFree ? index : OpenRef::kNone, state};
  }
  OpenRef claim_any(std::uint32_t slot);

  std::span<OpenEntry> entries_;
  std::uint32_t first_shared_;
  Header& header_;
};

}  // namespace contprof
