// The HeapSource samples allocations while memory grows, and keeps those that are still live in the
// ring, by stack. It has no hook and no thread until growth is seen.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "recorder/ring/memory_area.h"
#include "recorder/source.h"
#include "recorder/sources/python/interpreter_reader.h"

namespace contprof::heap {

enum class Sampling : std::uint8_t { kOff, kWhileGrowing, kAlways };

// Hooks the interpreter's allocator of small objects, or unhooks it. It is called again and again,
// without the GIL. False if another tool has hooks there.
using HookObjects = bool (*)(bool on);

class HeapSource final : public Source {
 public:
  static HeapSource& instance();

  // These apply from the next start.
  void set_sampling(Sampling sampling) { sampling_ = sampling; }
  void use(std::shared_ptr<const InterpreterReader> reader, HookObjects hook_objects);

  // For the thread that keeps the history, after each reading.
  void follow_growth(const MemoryArea& area, Ticks time);

  std::string_view name() const override { return "heap"; }
  std::string status() const override { return status_.get(); }
  void start() override;
  void stop(bool exiting) override;
  void flush(Ticks deadline, Unfinished unfinished) override;
  bool has_unmeasured_cost() const override { return is_wanted_.load(); }
  void after_fork() override;

 private:
  struct Worker;

  // It needs `mutex_`.
  void want(bool is_wanted);
  bool is_news(const memory::History& history, memory::LimitKind limit);
  void run(Worker& worker);

  Sampling sampling_ = Sampling::kWhileGrowing;
  std::shared_ptr<const InterpreterReader> reader_;
  HookObjects hook_objects_ = nullptr;
  StatusText status_{"off: stopped"};
  std::atomic<bool> is_wanted_{false};
  std::atomic<Worker*> running_{nullptr};

  std::mutex mutex_;          // guards what follows
  Worker* worker_ = nullptr;  // never destroyed, since flush() may be using it
  bool follows_growth_ = false;
  Ticks followed_at_ = 0;
  Ticks moved_at_ = 0;  // when memory last changed, and to what
  std::int64_t level_ = 0;
  // These two are of the growth that is under way.
  double grown_ = 0;
  std::int64_t peak_ = 0;
  std::pair<std::int64_t, std::int64_t> ended_;  // when the last one did, and at what level
  // These learn the size of a sawtooth, whose every tooth looks like growth.
  int teeth_ = 0;
  double tooth_ = 0;
};

}  // namespace contprof::heap
