#include "recorder/ring/notice_queue.h"

#include <algorithm>

#include "base/text.h"
#include "recorder/ring/duration_history.h"
#include "recorder/ring/timing_queue.h"

namespace contprof {
namespace {

// The low bit of `next_`. It spares most polls a cache miss in every cell.
constexpr std::uint32_t kHasNews = 1;

}  // namespace

void NoticeQueue::set_threshold(Ticks ticks) {
  threshold_.store(ticks, std::memory_order_relaxed);
  trace_ops(traces_ops());
}

void NoticeQueue::keep_history(bool on) {
  if (on && kept_history_ == nullptr) kept_history_ = std::make_shared<DurationHistory>();
  history_.store(on ? kept_history_.get() : nullptr, std::memory_order_release);
}

void NoticeQueue::keep_timings(bool on) {
  if (on && kept_timings_ == nullptr) kept_timings_ = std::make_shared<TimingQueue>();
  timings_.store(on ? kept_timings_.get() : nullptr, std::memory_order_release);
}

void NoticeQueue::trace_ops(bool on) {
  traces_ops_.store(on, std::memory_order_relaxed);
  op_threshold_.store(on ? 0 : threshold(), std::memory_order_relaxed);
}

bool NoticeQueue::post(const ActivityView& activity) {
  Cell& cell = cells_[next_.fetch_add(2, std::memory_order_relaxed) / 2 % cells_.size()];
  State empty = State::kEmpty;
  if (!cell.state.compare_exchange_strong(empty, State::kFilling, std::memory_order_acquire)) {
    return false;
  }
  const std::string_view name = cut_utf8(activity.name, cell.text.size() / 2);
  const std::string_view args = activity.args.substr(0, cell.text.size() - name.size());
  char* const args_at = std::copy(name.begin(), name.end(), cell.text.data());
  std::copy(args.begin(), args.end(), args_at);
  cell.activity = activity;
  cell.activity.name = {cell.text.data(), name.size()};
  cell.activity.args = {args_at, args.size()};
  cell.state.store(State::kFull, std::memory_order_release);
  next_.fetch_or(kHasNews, std::memory_order_release);
  return true;
}

std::vector<Activity> NoticeQueue::take_all() {
  std::vector<Activity> taken;
  if ((next_.fetch_and(~kHasNews, std::memory_order_acquire) & kHasNews) == 0) return taken;
  for (Cell& cell : cells_) {
    if (cell.state.load(std::memory_order_acquire) != State::kFull) continue;
    const ActivityView& seen = cell.activity;
    taken.push_back({seen.category, seen.flags, seen.inside_torch, seen.tid, seen.start, seen.end,
                     seen.number, std::string(seen.name), std::string(seen.args), seen.baseline,
                     seen.has_more_ops});
    cell.state.store(State::kEmpty, std::memory_order_release);
  }
  return taken;
}

}  // namespace contprof
