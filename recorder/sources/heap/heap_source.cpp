#include "recorder/sources/heap/heap_source.h"

#include <system_error>

#include "recorder/memory/growth.h"
#include "recorder/sources/heap/live_heap.h"
#include "recorder/sources/heap/malloc_hooks.h"

namespace contprof::heap {
namespace {

constexpr Ticks kShortestRound = kTicksPerSecond / 4;
constexpr Ticks kLongestRound = kTicksPerSecond;
constexpr Ticks kBetweenLooks = kTicksPerSecond / 2;
constexpr Ticks kAfterMoving = 2 * kTicksPerSecond;
constexpr Ticks kTimeToUnhook = kTicksPerSecond;
constexpr Ticks kTimeToPublish = ticks_from_ms(200);

}  // namespace

struct HeapSource::Worker {
  BackgroundThread thread;
  FlushRequest flushes;
  std::shared_ptr<const InterpreterReader> reader;
  HookObjects hook_objects = nullptr;
};

HeapSource& HeapSource::instance() {
  static auto* const source = new HeapSource;
  return *source;
}

void HeapSource::use(std::shared_ptr<const InterpreterReader> reader, HookObjects hook_objects) {
  reader_ = std::move(reader);
  hook_objects_ = hook_objects;
}

void HeapSource::start() {
  if (sampling_ == Sampling::kOff) return status_.set("off: heap_sampling=off");
  const std::lock_guard lock(mutex_);
  if (current_ring() == nullptr || running_.load() != nullptr) return;
  if (worker_ == nullptr) worker_ = new Worker;
  if (!worker_->thread.stop_by(now())) return status_.set("off: a library is still being loaded");
  worker_->reader = reader_;
  worker_->hook_objects = hook_objects_;
  follows_growth_ = sampling_ == Sampling::kWhileGrowing;
  status_.set("on");
  want(!follows_growth_);
}

void HeapSource::want(bool is_wanted) {
  const bool was_wanted = is_wanted_.exchange(is_wanted);
  if (running_.load() != nullptr) {
    if (is_wanted != was_wanted) worker_->thread.wake();
    return;
  }
  // A forked child may have inherited hooks.
  if (!is_wanted && !MallocHooks::are_installed()) return;
  try {
    worker_->thread.start("contprof-heap", [this](BackgroundThread&) { run(*worker_); });
    running_.store(worker_);
  } catch (const std::system_error& error) {
    is_wanted_.store(false);
    status_.set(std::string("off: its thread did not start: ") + error.what());
  }
}

void HeapSource::follow_growth(const MemoryArea& area, Ticks time) {
  const std::lock_guard lock(mutex_);
  if (!follows_growth_ || time - followed_at_ < kBetweenLooks) return;
  followed_at_ = time;
  // Reading the history costs more than all else that is done for a healthy program's memory.
  const memory::Row latest = area.fixed().latest.try_load().value_or(memory::Row{});
  if (const std::int64_t level = latest.own_low + latest.mapped;
      std::abs(level - level_) > memory::kMiB) {
    level_ = level;
    moved_at_ = time;
  }
  if (time - moved_at_ > kAfterMoving && grown_ == 0) return;
  want(is_news(area.history(), area.state().limit_kind));
}

bool HeapSource::is_news(const memory::History& history, memory::LimitKind limit) {
  const std::optional<memory::Growth> growth = memory::find_own_growth(history, limit);
  if (history.empty()) return false;
  const memory::Row& last = history.back();
  const std::int64_t level = std::max(last.own_low, memory::is_rlimit(limit) ? last.used_low : 0);
  if (!growth || growth->has_ended) {
    if (grown_ == 0) return false;
    ended_ = {last.end_ns, level};
    if (static_cast<double>(peak_ - level) > grown_ / 2) {
      ++teeth_;
      tooth_ = grown_;
    }
    grown_ = 0;
    return false;
  }
  // To begin again for the same growth would only wipe its profile.
  if (grown_ == 0 && growth->begin_ns < ended_.first && level < ended_.second + 16 * memory::kMiB)
    return false;
  peak_ = grown_ == 0 ? level : std::max(peak_, level);
  grown_ = std::max(grown_, growth->bytes);
  return grown_ > (teeth_ >= 2 ? 1.5 * tooth_ : 0);
}

void HeapSource::run(Worker& worker) {
  const std::unique_ptr<InterpreterReader> reader =
      worker.reader != nullptr ? worker.reader->fresh_copy() : nullptr;
  MallocHooks hooks;
  std::optional<LiveHeap> heap;
  const auto unhook = [&] {
    heap.reset();
    hooks.remove();
    if (worker.hook_objects != nullptr) worker.hook_objects(false);
  };
  const auto sample = [&](Ring& ring) {
    const MallocHooks::Outcome outcome = hooks.install();
    const bool has_objects = worker.hook_objects == nullptr || worker.hook_objects(true);
    if (!heap || outcome.was_displaced) heap.emplace(reader.get(), hooks);
    heap->update(outcome.has_rival ? "those of malloc, which another tool has hooked"
                 : has_objects     ? ""
                               : "small Python objects, whose allocator another tool has hooked");
    MemoryArea(ring.view()).publish(heap->profile());
  };
  const auto round = [&] {
    Ring* ring = current_ring();
    try {
      if (is_wanted_.load() && ring != nullptr) return sample(*ring);
    } catch (const std::bad_alloc&) {
      // The program needs what memory is left, and the last profile stays.
      const std::lock_guard lock(mutex_);
      follows_growth_ = false;
      is_wanted_.store(false);
      status_.set("off: it ran out of memory");
    }
    if (MallocHooks::are_installed()) unhook();
  };
  while (!worker.thread.stopping()) {
    round();
    // The longer that growth has lasted, the less a moment adds to it.
    const Ticks pause = std::clamp(heap ? heap->age() / 16 : 0, kShortestRound, kLongestRound);
    worker.thread.sleep_until(MallocHooks::are_installed() ? now() + pause : kNever);
    worker.flushes.serve(round);
  }
  unhook();
}

void HeapSource::stop(bool /*exiting*/) {
  std::unique_lock lock(mutex_);
  follows_growth_ = false;
  is_wanted_.store(false);
  Worker* worker = running_.exchange(nullptr);
  lock.unlock();
  if (worker != nullptr) worker->thread.stop_by(now() + kTimeToUnhook);
  status_.set("off: stopped");
}

void HeapSource::flush(Ticks deadline, Unfinished /*unfinished*/) {
  if (Worker* worker = running_.load(); worker != nullptr && is_wanted_.load())
    worker->flushes.ask(worker->thread, std::min(deadline, now() + kTimeToPublish));
}

void HeapSource::after_fork() {
  forget_samples_after_fork();
  new (this) HeapSource;
}

}  // namespace contprof::heap
