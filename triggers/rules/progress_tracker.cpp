#include "triggers/rules/progress_tracker.h"

#include <algorithm>
#include <utility>

#include "recorder/event_names.h"
#include "recorder/pace/phases.h"
#include "recorder/ring/control_block.h"
#include "recorder/ring/writer.h"
#include "recorder/sources/torch/op_switch.h"

namespace contprof {

void ProgressTracker::poll(const RingView& view, Ticks time) {
  std::erase_if(threads_,
                [this](const auto& thread) { return thread.second.last_seen < last_poll_; });
  last_poll_ = time;
  const std::span<const Slot> slots = view.used_slots();
  for (std::uint32_t index = 0; index < slots.size(); ++index) {
    const Slot& slot = slots[index];
    std::uint64_t written = 0;
    for (const auto& count : slot.written) written += count.load(kRelaxed);
    const std::uint32_t tid = slot.tid.load(kRelaxed);
    if (tid == 0) continue;
    Thread& thread = threads_[tid];
    if (written != std::exchange(thread.written, written)) thread.last_event = time;
    thread.last_event = std::max(thread.last_event, torch::ops_counted_on(tid).latest);
    thread.slot = index;
    thread.last_unowned_op = slot.unowned_op.load(kRelaxed);
    thread.last_seen = time;
  }
}

void ProgressTracker::update(const RingView& view, std::vector<Activity>& open, Ticks time,
                             Ticks patience) {
  poll(view, time);
  for (const Activity& range : open) {
    Thread& thread = threads_[range.tid];
    // A loop that hangs may well allocate.
    if (range.category != Category::kGc) {
      thread.last_event = std::max(thread.last_event, range.start);
    }
    thread.last_seen = time;
  }
  const HostLanguage* language = host_language.load();
  for (Activity& range : open) {
    Thread& thread = threads_[range.tid];
    range.advanced =
        std::max(range.advanced, range.in_task ? thread.last_unowned_op : thread.last_event);
    // A request that is queued behind a working engine is not stalled.
    if (range.name == kRequestName || range.name == kFirstTokenName)
      range.advanced = std::max(range.advanced, view.control_block().peer_stepped_at.load());
    if (!pace::is_step_or_phase(range.category, range.args)) continue;
    range.advanced = std::max(range.advanced, thread.last_outside_loop);
    if (time - range.advanced > patience &&
        (language == nullptr || !language->is_in_loop(thread.slot))) {
      range.advanced = thread.last_outside_loop = time;
    }
    range.has_left_loop = thread.last_outside_loop > range.start;
  }
}

}  // namespace contprof
