#pragma once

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

// Hands out OpenEntries: a slot's own if it has one free, else one of the shared ones.
class OpenTable {
 public:
  explicit OpenTable(const RingView& view)
      : entries_(view.open_entries()),
        first_shared_(view.geometry().first_shared_open()),
        shared_in_use_(view.header().shared_open_in_use) {}

  OpenEntry& operator[](std::uint32_t index) const { return entries_[index]; }

  // The caller fills the entry, then publishes it.
  OpenRef claim(std::uint32_t slot) {
    for (std::uint32_t index = slot * kOpenPerSlot; index < (slot + 1) * kOpenPerSlot; ++index) {
      auto& state = entries_[index].state;
      const std::uint32_t seen = state.load(std::memory_order_acquire);
      if ((seen & OpenEntry::kPhaseMask) != OpenEntry::kFree) continue;
      state.store(seen + OpenEntry::kFilling, std::memory_order_relaxed);
      std::atomic_thread_fence(std::memory_order_release);
      return {index, seen + OpenEntry::kOpen};
    }
    return claim_shared();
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
    return matches ? OpenRef{index, state} : OpenRef{};
  }

  void free(OpenRef ref) {
    const std::uint32_t next_free = (ref.state | OpenEntry::kPhaseMask) + 1;
    entries_[ref.index].state.store(next_free, std::memory_order_release);
    if (ref.index >= first_shared_) shared_in_use_.fetch_sub(1, std::memory_order_relaxed);
  }

 private:
  OpenRef claim_shared();

  std::span<OpenEntry> entries_;
  std::uint32_t first_shared_;
  std::atomic<std::uint32_t>& shared_in_use_;
  alignas(64) std::atomic<std::uint32_t> cursor_{0};
};

}  // namespace contprof
