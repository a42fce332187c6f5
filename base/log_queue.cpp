#include "base/log_queue.h"

namespace contprof {

void LogQueue::open(MayWait may_wait) {
  const std::lock_guard lock(mutex_);
  may_wait_ = may_wait;
}

void LogQueue::close() {
  open(nullptr);
  changed_.notify_all();
  spill();
}

void LogQueue::put(std::string line) {
  std::unique_lock lock(mutex_);
  if (may_wait_ == nullptr || lines_.size() == kCapacity) {
    lock.unlock();
    spill();  // first, to keep the order
    return fallback_(line);
  }
  const std::uint64_t number = ++last_put_;
  const Clock::time_point due = Clock::now() + patience_;
  lines_.push_back({std::move(line), number, due});
  changed_.notify_all();
  if (!may_wait_()) return;
  changed_.wait_until(lock, due, [&] { return last_done_ >= number; });
  lock.unlock();
  spill_overdue();
}

void LogQueue::spill_overdue() { spill_due_by(Clock::now()); }

void LogQueue::spill() { spill_due_by(Clock::time_point::max()); }

void LogQueue::spill_due_by(Clock::time_point time) {
  std::unique_lock lock(mutex_);
  while (!lines_.empty() && lines_.front().due <= time) {
    const Line line = std::move(lines_.front());
    lines_.pop_front();
    lock.unlock();  // the fallback can block
    fallback_(line.text);
    lock.lock();
    last_done_ = std::max(last_done_, line.number);
    changed_.notify_all();
  }
}

bool LogQueue::wait_for_line(Clock::duration limit) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, limit, [this] { return !lines_.empty() || may_wait_ == nullptr; });
  return !lines_.empty();
}

std::optional<std::string> LogQueue::take() {
  const std::lock_guard lock(mutex_);
  if (lines_.empty()) return std::nullopt;
  Line line = std::move(lines_.front());
  lines_.pop_front();
  last_taken_ = line.number;
  return std::move(line.text);
}

void LogQueue::done() {
  const std::lock_guard lock(mutex_);
  last_done_ = std::max(last_done_, last_taken_);
  changed_.notify_all();
}

}  // namespace contprof
