#include "recorder/ring/open_reader.h"

#include <algorithm>
#include <optional>
#include <unordered_set>

#include "base/reach.h"
#include "recorder/ring/name_table.h"

namespace contprof {
namespace {

struct EntryText {
  std::uint32_t name_id;
  std::size_t name_bytes;
  std::string text;
};

// Ends with an acquire fence.
EntryText read_entry_text(const OpenEntry& entry) {
  EntryText copy{};
  for (int tries = 0; tries < 100; ++tries) {
    const std::uint8_t revision = entry.revision.load(std::memory_order_acquire);
    copy.name_id = entry.name_id.load(kRelaxed);
    copy.name_bytes = entry.name_bytes.load(kRelaxed);
    copy.text.resize(
        std::min(copy.name_bytes + entry.args_bytes.load(kRelaxed), entry.text.size()));
    load_shared(copy.text.data(), entry.text.data(), copy.text.size());
    std::atomic_thread_fence(std::memory_order_acquire);
    if (revision % 2 == 0 && entry.revision.load(kRelaxed) == revision) return copy;
  }
  // Its thread stopped half-way through relabelling it. The range matters more than its text.
  return {copy.name_id, 0, {}};
}

std::optional<Activity> read_entry(const RingView& view, const OpenEntry& entry, Ticks began_by) {
  const std::uint32_t state = entry.state.load(std::memory_order_acquire);
  if ((state & OpenEntry::kPhaseMask) != OpenEntry::kOpen) return std::nullopt;
  Activity range;
  range.start = within_reach(entry.start.load(kRelaxed));
  if (range.start > began_by) return std::nullopt;
  range.category = entry.category.load(kRelaxed);
  range.flags = entry.flags.load(kRelaxed) | kUnfinished;
  range.tid = entry.tid.load(kRelaxed);
  range.number = entry.number.load(kRelaxed);
  range.advanced = std::max(range.start, entry.advanced.load(kRelaxed));
  range.in_task =
      entry.key.load(kRelaxed) == OpenEntry::kTaskKey && range.category == Category::kSpan;
  const auto [name_id, name_bytes, text] = read_entry_text(entry);

  // With acquire: if it has just ended, the caller must find its record or its notice.
  if (entry.state.load(std::memory_order_acquire) != state ||
      index_of(range.category) >= kCategories.size() || name_bytes > text.size()) {
    return std::nullopt;
  }
  range.name = name_id != 0 ? name_text(view, traits(range.category).vocabulary, name_id)
                            : std::string_view(text).substr(0, name_bytes);
  range.args = text.substr(name_bytes);
  return range;
}

// Entries are handed out in turn, so those in use are mostly just behind the cursor. This goes
// back from there until it has met them all, which spares a cache miss for each of the thousands
// of others. An entry is counted before it gets its start, so one that began before `time`, which
// has passed, is among those counted.
template <typename Visit>
void for_each_shared_entry(const RingView& view, Ticks time, Visit visit) {
  constexpr Ticks kClockSlack = ticks_from_ms(0.01);
  const auto entries = view.open_entries().subspan(view.geometry().first_shared_open());
  const std::size_t cursor = view.header().shared_open_cursor.load() % entries.size();
  std::uint32_t unmet = view.header().shared_open_in_use.load();
  for (std::size_t back = 1; back <= entries.size() && unmet != 0; ++back) {
    const OpenEntry& entry = entries[(cursor + entries.size() - back) % entries.size()];
    if ((entry.state.load(std::memory_order_acquire) & OpenEntry::kPhaseMask) != OpenEntry::kOpen) {
      continue;
    }
    if (entry.start.load(kRelaxed) < time - kClockSlack) --unmet;
    visit(entry);
  }
}

}  // namespace

std::vector<Activity> read_open_ranges(const RingView& view, Ticks began_by, Ticks time) {
  std::vector<Activity> ranges;
  const auto read = [&](const OpenEntry& entry) {
    if (auto range = read_entry(view, entry, began_by)) ranges.push_back(std::move(*range));
  };
  const std::size_t slots =
      std::min(view.header().slots_ever_used.load(), view.geometry().slot_count);
  for (const OpenEntry& entry : view.open_entries().first(slots * kOpenPerSlot)) read(entry);
  const std::ptrdiff_t own = std::ssize(ranges);
  for_each_shared_entry(view, within_reach(time), read);
  std::reverse(ranges.begin() + own, ranges.end());  // for those that began in the same tick

  std::stable_sort(ranges.begin(), ranges.end(),
                   [](const Activity& a, const Activity& b) { return a.start < b.start; });
  std::unordered_set<std::uint32_t> threads_in_torch;
  for (Activity& range : ranges) {
    range.end = time;
    if ((range.flags & kOverlapping) != 0) continue;
    range.inside_torch = threads_in_torch.contains(range.tid);
    if (from_torch(range.category)) threads_in_torch.insert(range.tid);
  }
  return ranges;
}

}  // namespace contprof
