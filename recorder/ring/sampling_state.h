// The SamplingState connects the sampler, which works slowly while all is well, with the threads
// that know of trouble and with those that follow its rate.
#pragma once

#include <atomic>

#include "base/background.h"
#include "base/clock.h"
#include "base/wake_ups.h"
#include "recorder/ring/shared_bytes.h"

namespace contprof {

class SamplingState {
 public:
  // A Boost asks for the full rate, because of something that began at `since`.
  struct Boost {
    Ticks since = 0;
    Ticks until = 0;
  };

  // Word of late work holds for this long, and is renewed in half of it.
  static constexpr Ticks kLateFor = ticks_from_ms(300);

  // Any thread may call these two.
  void boost(Boost asked) {
    since_.store(asked.since);
    Ticks before = until_.load();
    while (asked.until > before && !until_.compare_exchange_weak(before, asked.until)) {
    }
    if (before <= now()) wake_sampler();
  }
  // A span or a step has begun. That makes a system call at most twice a second.
  [[gnu::always_inline]] void note_start() {
    if (awaits_start_.load(kRelaxed)) [[unlikely]] {
      if (awaits_start_.exchange(false)) wake_sampler();
    }
  }

  // These are the sampler's. Its thread's object must never be destroyed.
  void attach(BackgroundThread* sampler) { sampler_.store(sampler); }
  Boost boosted() const { return {since_.load(), until_.load()}; }
  void listen_for_start() { awaits_start_.store(true); }
  bool has_start() const { return !awaits_start_.load(); }

  // Whether the sampler has slowed down, because all is well.
  bool is_calm() const { return period.load(kRelaxed) > kGridStep; }

  // The time between two samples, or 0 unless that follows the work.
  std::atomic<Ticks> period{0};
  // Until then, work has just been late. Without a sampler that looks for it, it always may be.
  std::atomic<Ticks> late_until{kNever};
  // The start of late work of which the job's other processes have yet to be told, or 0.
  std::atomic<Ticks> late_since{0};

 private:
  void wake_sampler() {
    if (BackgroundThread* sampler = sampler_.load()) sampler->wake();
  }

  std::atomic<bool> awaits_start_{false};
  std::atomic<BackgroundThread*> sampler_{nullptr};
  std::atomic<Ticks> since_{0};
  std::atomic<Ticks> until_{0};
};

}  // namespace contprof
