#include "recorder/sources/python/late_work.h"

#include <algorithm>

#include "base/wake_ups.h"

namespace contprof {
namespace {
namespace lateness {

// Nothing is late before this age. Ops of one name differ more than spans do.
constexpr Ticks kYoungestSpan = ticks_from_ms(10);
constexpr Ticks kYoungestOp = ticks_from_ms(30);
constexpr std::size_t kFewestAges = 8;
constexpr std::size_t kMostNames = 512;
// Of thousands of tasks' spans, only the latest are checked.
constexpr std::uint32_t kMostShared = 64;
constexpr std::uint32_t kFurthestShared = 512;

}  // namespace lateness
}  // namespace

void LateWork::Ages::add(Ticks age) {
  ages_[count_++ % ages_.size()] = static_cast<float>(age);
  // Sorting costs more than a check does, and a full history moves slowly.
  if (count_ < lateness::kFewestAges || (count_ > ages_.size() && count_ % 16 != 0)) return;
  auto sorted = ages_;
  const std::size_t size = std::min(count_, sorted.size());
  const std::size_t high = size - 1 - size / 8;
  std::nth_element(sorted.begin(), sorted.begin() + high, sorted.begin() + size);
  limit_ = static_cast<Ticks>(1.25F * sorted[high]) + ticks_from_ms(5);
}

bool LateWork::read(std::uint32_t index, Ticks time) {
  const OpenEntry& entry = view_.open_entries()[index];
  const std::uint32_t state = entry.state.load(std::memory_order_acquire);
  if ((state & OpenEntry::kPhaseMask) != OpenEntry::kOpen) return false;
  const Seen seen{index, state, entry.category.load(kRelaxed), entry.name_id.load(kRelaxed),
                  time - within_reach(entry.start.load(kRelaxed))};
  // A brief op can neither be late nor say what is.
  const bool matters = seen.is_span() || seen.age > lateness::kYoungestOp / 8;
  if (matters && seen.age >= 0 && seen.category != Category::kGap) open_.push_back(seen);
  return true;
}

void LateWork::read_all(Ticks time) {
  const auto own = static_cast<std::uint32_t>(view_.used_slots().size() * kOpenPerSlot);
  for (std::uint32_t index = 0; index < own; ++index) read(index, time);
  // Shared entries are handed out in turn, so the latest are just behind the cursor.
  const std::uint32_t count = view_.geometry().shared_open_count;
  const std::uint32_t cursor = view_.header().shared_open_cursor.load(kRelaxed) % count;
  std::uint32_t unmet =
      std::min(view_.header().shared_open_in_use.load(kRelaxed), lateness::kMostShared);
  for (std::uint32_t back = 1; back <= std::min(count, lateness::kFurthestShared) && unmet != 0;
       ++back) {
    if (read(view_.geometry().first_shared_open() + (cursor + count - back) % count, time)) --unmet;
  }
  std::ranges::sort(open_, {}, &Seen::index);
}

void LateWork::learn(const Seen& ended) {
  if (by_name_.size() == lateness::kMostNames && !by_name_.contains(ended.name())) by_name_.clear();
  Ages& ages = by_name_[ended.name()];
  // Checks meet every long span and few short ones, so a short one stands for several.
  const Ticks copies =
      ended.is_span() ? std::clamp<Ticks>(kGridStep / (2 * ended.age + 1), 1, 4) : 1;
  for (Ticks copy = 0; copy < copies; ++copy) ages.add(ended.age);
}

OpenWork LateWork::check(Ticks time) {
  open_before_.swap(open_);
  open_.clear();
  read_all(time);
  for (const Seen& before : open_before_) {
    const auto same = std::ranges::lower_bound(open_, before.index, {}, &Seen::index);
    if (same == open_.end() || same->index != before.index || same->state != before.state)
      learn(before);
  }
  OpenWork work;
  for (const Seen& range : open_) {
    const Ticks youngest = range.is_span() ? lateness::kYoungestSpan : lateness::kYoungestOp;
    const auto ages = range.age > youngest ? by_name_.find(range.name()) : by_name_.end();
    const Ticks usual_limit = ages != by_name_.end() ? ages->second.limit() : 0;
    const Ticks late_by = range.age - std::max(usual_limit, youngest);
    if (late_by > kLongestLateness) continue;
    if (late_by > 0) {
      work.late_since = std::max(work.late_since, time - range.age);
    } else if (range.is_span() && range.age >= kGridStep) {
      work.long_since = std::max(work.long_since, time - range.age);
    } else {
      work.has_short |= range.is_span();
    }
  }
  return work;
}

}  // namespace contprof
