#include "recorder/ring/open_reader.h"

#include <algorithm>
#include <optional>
#include <unordered_set>

#include "recorder/reach.h"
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

  if (entry.state.load(kRelaxed) != state || index_of(range.category) >= kCategories.size() ||
      name_bytes > text.size()) {
    return std::nullopt;
  }
  range.name = name_id != 0 ? name_text(view, traits(range.category).vocabulary, name_id)
                            : std::string_view(text).substr(0, name_bytes);
  range.args = text.substr(name_bytes);
  return range;
}

}  // namespace

std::vector<Activity> read_open_ranges(const RingView& view, Ticks began_by, Ticks time) {
  std::vector<Activity> ranges;
  const auto scan = [&](std::span<const OpenEntry> entries) {
    for (const OpenEntry& entry : entries) {
      if (auto range = read_entry(view, entry, began_by)) ranges.push_back(std::move(*range));
    }
  };
  const Header& header = view.header();
  const std::size_t slots = std::min(header.slots_ever_used.load(), view.geometry().slot_count);
  scan(view.open_entries().first(slots * kOpenPerSlot));
  if (header.shared_open_in_use.load() != 0) {
    scan(view.open_entries().subspan(view.geometry().first_shared_open()));
  }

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
