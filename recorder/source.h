// A Source writes events, through current_writer(). A source lives as long as the process does,
// since hooks that it gave to other libraries may still be called after stop().
//
// The runtime never calls start() and stop() at the same time. It calls flush(), release_held(),
// set_detail() and status() from any thread, at any time.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <new>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/background.h"
#include "base/clock.h"

namespace contprof {

// What a flush does about work that is still under way. To include it may lose its end, so that is
// for a hang, a crash and the end of a recording.
enum class Unfinished : bool { kLeave, kInclude };

class Source {
 public:
  Source() = default;
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  virtual ~Source() = default;

  virtual std::string_view name() const = 0;
  // "on", or "off: " and the reason.
  virtual std::string status() const = 0;

  // A source that cannot work here says why in status(), and does not throw.
  virtual void start() = 0;
  // If `exiting`, other libraries' static objects may be gone already, so leave them alone.
  virtual void stop(bool exiting) = 0;
  // Stops it until start(), or until it is stopped for good.
  virtual void pause() { stop(/*exiting=*/false); }
  // Writes what it has held back. Returns by `deadline`, done or not.
  virtual void flush(Ticks /*deadline*/, Unfinished /*unfinished*/) {}
  // Adds what another library has to say, by name, to a dump. Returns by `deadline`, done or not.
  virtual void attach(std::map<std::string, std::string>& /*attachments*/, Ticks /*deadline*/) {}
  // The same for what has ended, so it disturbs nothing and can be called every second.
  virtual void release_held(Ticks /*deadline*/) {}
  // Switches ops or kernels on or off, at once or soon. That outlasts stop() and start().
  virtual void set_detail(bool /*on*/) {}
  // Whether it should be asked to do so only every few seconds.
  virtual bool is_slow_to_switch() const { return false; }
  // Whether it now has another library do work that the budget cannot see.
  virtual bool has_unmeasured_cost() const { return false; }
  // Runs in a forked child, where this source's threads are gone and its locks may be held.
  // Afterwards the source is stopped.
  virtual void after_fork() = 0;
};

inline std::map<std::string, std::string> statuses_of(const std::vector<Source*>& sources) {
  std::map<std::string, std::string> statuses;
  for (const Source* source : sources) statuses[std::string(source->name())] = source->status();
  return statuses;
}

// Lets threads ask a source's own thread to flush, and wait a bounded time for it.
class FlushRequest {
 public:
  bool ask(BackgroundThread& thread, Ticks deadline) {
    const std::uint64_t ticket = asked_.fetch_add(1) + 1;
    thread.wake();
    while (answered_.load() < ticket) {
      if (now() >= deadline) return false;
      // The bell wakes one waiter, which may be another asker, so check again soon.
      answer_.wait_until(std::min(deadline, now() + ticks_from_ms(2)));
    }
    return true;
  }

  // On the source's thread. Calls `flush` if anyone has asked since it last did.
  template <typename Flush>
  void serve(Flush flush) {
    const std::uint64_t ticket = asked_.load();
    if (ticket == answered_.load()) return;
    flush();
    answered_.store(ticket);
    answer_.ring();
  }

 private:
  std::atomic<std::uint64_t> asked_{0};
  std::atomic<std::uint64_t> answered_{0};
  Bell answer_;
};

// A source's status, which one thread sets while others read it.
class StatusText {
 public:
  explicit StatusText(std::string text) : text_(std::move(text)) {}

  std::string get() const {
    const std::lock_guard lock(mutex_);
    return text_;
  }
  void set(std::string text) {
    const std::lock_guard lock(mutex_);
    text_ = std::move(text);
  }
  // The lock may be held, and the text half written, by a thread that the child lacks.
  void reset_after_fork() { new (this) StatusText("off: stopped"); }

 private:
  mutable std::mutex mutex_;
  std::string text_;
};

// How many events of detail have come from a source that cannot be switched off. No gap would
// pay for them, so they cost as what is always on does.
inline std::atomic<std::uint64_t> events_without_gaps{0};

}  // namespace contprof
