#pragma once

#include <cstdint>

#include "recorder/ring/writer.h"
#include "recorder/sources/python/followed_stack.h"
#include "recorder/sources/python/kernel_thread.h"
#include "recorder/sources/python/round.h"
#include "recorder/sources/python/stack_writer.h"
#include "recorder/sources/python/state_judge.h"

namespace contprof {

// Where one thread's samples go.
struct SampleOutput {
  Writer& writer;
  StackWriter& stacks;
};

// The samples of one of the interpreter's thread states. Equal samples in a row make one record,
// so an idle thread costs almost nothing.
class SampledThread {
 public:
  explicit SampledThread(const PythonThread& thread) : thread_(thread) {}

  std::uint64_t serial() const { return thread_.serial; }
  Address state() const { return thread_.state; }
  // Whether it was blocked when last seen, and will be sampled without a look unless it has run.
  bool is_at_rest() const { return flags_ == 0 && !must_look_; }

  // For rounds, up to `time`, in which a thread at rest was passed over.
  void rest_until(Ticks time, std::uint64_t rounds);
  void sample(const Round& round, const KernelThread& kernel, const Progress& progress,
              InterpreterReader& reader, SampleOutput output);
  void flush(SampleOutput output);

 private:
  bool look(const Round& round, Ticks before, Ticks start, const KernelThread& kernel,
            const Progress& progress, InterpreterReader& reader, SampleOutput output);
  void flag_late_start(const Round& round, const Progress& progress, SampleOutput output);

  PythonThread thread_;
  StateJudge judge_;
  FollowedStack stack_;
  Flags flags_ = 0;
  long call_ = -1;  // the system call that it is blocked in
  bool must_look_ = true;
  std::uint64_t gil_switches_ = 0;
  Ticks seen_until_ = 0;
  // The run that is not written yet.
  Ticks run_start_ = 0;
  Ticks run_end_ = 0;
  std::uint64_t run_samples_ = 0;
  std::uint32_t run_stride_ = 1;  // the most samples that one of its looks counts for
  Ticks longest_run_ = 0;
};

}  // namespace contprof
