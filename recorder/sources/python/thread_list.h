// A ThreadList has the threads that the sampler follows: the interpreter's, and others that have
// recorded something.
#pragma once

#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "recorder/sources/python/sampled_thread.h"
#include "recorder/sources/python/usage_meter.h"

namespace contprof {

class ThreadList {
 public:
  ThreadList(InterpreterReader& reader, Writer& writer);

  // `round` is brought up to date if the sampler is held up half-way.
  void sample(Round& round, bool sample_all);
  void flush();
  // The last round that found that the thread had run, or kNever if it is not followed.
  Ticks last_ran(std::uint32_t tid) const;
  // What the threads have used since the last call.
  Ticks take_cpu() { return std::exchange(cpu_, 0); }

 private:
  struct Followed {
    explicit Followed(std::uint32_t tid) : kernel(tid), usage(tid) {}

    KernelThread kernel;
    UsageMeter usage;
    StackWriter stacks;
    std::vector<SampledThread> states;  // usually one
    Ticks sampled_at = 0;
    Ticks ran_at = 0;
    bool is_ours = false;
  };

  // What each round goes through. It is small because the sampler wakes to a cold cache.
  struct ThreadTurn {
    Followed* thread;
    Address state = 0;
    bool rests = false;
    std::uint32_t passed_over = 0;
  };

  bool is_refresh_due(Ticks time);
  void refresh(Ticks time);
  void match_states(Followed& thread, const std::vector<PythonThread>& states);
  std::vector<std::uint32_t> recording_threads() const;
  void hold(const Round& round);
  void catch_up(ThreadTurn& turn, Ticks time);
  void sample(const Round& round, ThreadTurn& turn, UsageOutput& usage);
  void flush(Followed& thread);

  InterpreterReader& reader_;
  Writer& writer_;
  std::map<std::uint32_t, Followed> threads_;
  std::vector<ThreadTurn> turns_;
  std::vector<std::uint32_t> recording_;
  bool is_unsettled_ = false;  // a thread is starting or has gone
  TokenBucket usage_bytes_;
  Round last_round_;
  Ticks all_seen_at_ = 0;
  std::uint64_t newest_serial_ = 0;
  // These three are of the interpreter's list.
  Ticks changed_at_ = 0;
  Ticks checked_at_ = 0;
  Ticks walked_at_ = -kNever;
  Ticks cpu_ = 0;
};

}  // namespace contprof
