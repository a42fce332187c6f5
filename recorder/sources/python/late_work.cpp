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
// Of thousands of tasks' spans, only the latest are checked, and those that were late.
constexpr std::uint32_t kMostShared = 64;
constexpr std::uint32_t kFurthestShared = 512;

}  // namespace lateness
}  // namespace

void LateWork::Ages::add(Ticks age, std::size_t one_in) {
  ages_[count_++ % ages_.size()] = static_cast<float>(age);
  // Sorting costs more than a check does, and a full history moves slowly.
  if (count_ < lateness::kFewestAges || (count_ > ages_.size() && count_ % 16 != 0)) return;
  auto sorted = ages_;
  const std::size_t size = std::min(count_, sorted.size());
  const std::size_t high = size - 1 - size / one_in;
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
  if (matters && seen.age >= 0 && seen.category != Category::kGap &&
      index_of(seen.category) < kCategories.size())
    open_.push_back(seen);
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
  std::uint32_t room = lateness::kMostShared;
  for (const Seen& before : open_before_) {
    if (!before.is_late || before.index < own || room == 0) continue;
    --room;
    if (std::ranges::find(open_, before.index, &Seen::index) == open_.end())
      read(before.index, time);
  }
}

void LateWork::learn(const Seen& ended) {
  if (by_name_.size() == lateness::kMostNames) {
    std::erase_if(by_name_, [](const auto& named) { return named.second.limit() == 0; });
    if (by_name_.size() > lateness::kMostNames / 2) by_name_.clear();
  }
  Ages& named = by_name_[ended.name()];
  const bool is_rare = named.limit() == 0;
  // Checks meet every long span and few short ones, so a short one stands for several.
  const Ticks copies =
      ended.is_span() ? std::clamp<Ticks>(kGridStep / (2 * ended.age + 1), 1, 4) : 1;
  // An op that is large in every step is not late, however many small ones share its name.
  const std::size_t one_in = ended.is_span() ? 8 : 64;
  for (Ticks copy = 0; copy < copies; ++copy) {
    named.add(ended.age, one_in);
    if (is_rare) by_category_[index_of(ended.category)].add(ended.age, one_in);
  }
}

Ticks LateWork::limit_for(const Seen& range) const {
  const auto named = by_name_.find(range.name());
  const Ticks limit = named != by_name_.end() ? named->second.limit() : 0;
  return limit != 0 ? limit : by_category_[index_of(range.category)].limit();
}

OpenWork LateWork::check(Ticks time) {
  open_before_.swap(open_);
  open_.clear();
  read_all(time);
  for (const Seen& before : open_before_) {
    if (view_.open_entries()[before.index].state.load(kRelaxed) != before.state) learn(before);
  }
  OpenWork work;
  for (Seen& range : open_) {
    const Ticks youngest = range.is_span() ? lateness::kYoungestSpan : lateness::kYoungestOp;
    const Ticks usual_limit = range.age > youngest ? limit_for(range) : 0;
    const Ticks late_by = range.age - std::max(usual_limit, youngest);
    if (late_by > kLongestLateness) continue;
    range.is_late = late_by > 0;
    if (range.is_late) {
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
