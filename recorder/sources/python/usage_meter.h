// A UsageMeter gathers one thread's progress into `usage` events: long ones while all is well, and
// short ones around a wait for a CPU or a hole in the samples.
#pragma once

#include <cstdint>
#include <optional>

#include "recorder/ring/writer.h"
#include "recorder/sources/python/kernel_thread.h"
#include "recorder/sources/python/pacing.h"

namespace contprof {

// Where all threads' `usage` events go.
struct UsageOutput {
  static constexpr std::size_t kEventBytes = 44;

  Writer& writer;
  TokenBucket& allowance;
  // While the allowance is spent, the length at which the events of all threads fit in it.
  Ticks shortest = 0;
};

class UsageMeter {
 public:
  explicit UsageMeter(std::uint32_t tid) : tid_(tid) {}

  // `since` is the time of the sample before.
  void add(const Round& round, Ticks since, const CpuProgress& progress, bool knows_run_queue,
           UsageOutput& output);
  void flush(UsageOutput& output);

 private:
  struct Stretch {
    Ticks start = 0;
    Ticks end = 0;
    Ticks cpu = 0;
    Ticks queued = 0;
    bool troubled = false;

    void extend(const Stretch& next);
  };

  void append(Stretch next, UsageOutput& output);
  void absorb_lull();
  void write(std::optional<Stretch>& stretch, UsageOutput& output);

  std::uint32_t tid_;
  bool knows_run_queue_ = false;
  Ticks ran_at_ = 0;
  Ticks written_until_ = 0;
  std::optional<Stretch> open_;
  std::optional<Stretch> lull_;  // what follows a troubled `open_`, while more trouble may come
};

}  // namespace contprof
