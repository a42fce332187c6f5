#include "recorder/ring/open_table.h"

namespace contprof {

OpenRef OpenTable::claim_any(std::uint32_t slot) {
  // From the end, to leave shallow depths their own.
  for (std::uint32_t nth = kOpenPerSlot; nth-- > 0;) {
    if (const OpenRef ref = try_claim_own(slot * kOpenPerSlot + nth)) return ref;
  }
  const auto count = static_cast<std::uint32_t>(entries_.size()) - first_shared_;
  for (std::uint32_t tries = 0; tries < count; ++tries) {
    if (header_.shared_open_in_use.load(std::memory_order_relaxed) >= count) break;
    const std::uint32_t index =
        first_shared_ + header_.shared_open_cursor.fetch_add(1, std::memory_order_relaxed) % count;
    auto& state = entries_[index].state;
    std::uint32_t seen = state.load(std::memory_order_relaxed);
    if ((seen & OpenEntry::kPhaseMask) == OpenEntry::kFree &&
        state.compare_exchange_strong(seen, seen + OpenEntry::kFilling,
                                      std::memory_order_acquire)) {
      header_.shared_open_in_use.fetch_add(1, std::memory_order_relaxed);
      std::atomic_thread_fence(std::memory_order_release);
      return {index, seen + OpenEntry::kOpen};
    }
  }
  return {};
}

}  // namespace contprof
