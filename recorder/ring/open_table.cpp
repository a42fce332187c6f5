#include "recorder/ring/open_table.h"

namespace contprof {

OpenRef OpenTable::claim_shared() {
  const auto count = static_cast<std::uint32_t>(entries_.size()) - first_shared_;
  for (std::uint32_t tries = 0; tries < count; ++tries) {
    if (shared_in_use_.load(std::memory_order_relaxed) >= count) break;
    const std::uint32_t index =
        first_shared_ + cursor_.fetch_add(1, std::memory_order_relaxed) % count;
    auto& state = entries_[index].state;
    std::uint32_t seen = state.load(std::memory_order_relaxed);
    if ((seen & OpenEntry::kPhaseMask) == OpenEntry::kFree &&
        state.compare_exchange_strong(seen, seen + OpenEntry::kFilling,
                                      std::memory_order_acquire)) {
      shared_in_use_.fetch_add(1, std::memory_order_relaxed);
      std::atomic_thread_fence(std::memory_order_release);
      return {index, seen + OpenEntry::kOpen};
    }
  }
  return {};
}

}  // namespace contprof
