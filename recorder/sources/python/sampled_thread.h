// A SampledThread takes the samples of one of the interpreter's thread states. Equal samples in a
// row make one record, so an idle thread costs almost nothing.
#pragma once

#include <cstdint>
#include <vector>

#include "recorder/event.h"
#include "recorder/ring/writer.h"
#include "recorder/sources/python/interpreter_reader.h"
#include "recorder/sources/python/kernel_thread.h"
#include "recorder/sources/python/pacing.h"
#include "recorder/sources/python/stack_writer.h"

namespace contprof {

// A StateSample is what one sample of a Python thread found.
struct StateSample {
  ThreadState state = ThreadState::kAsleep;
  CpuProgress progress;
  Ticks time = 0;
  Ticks time_before = 0;  // of the last round
  Ticks elapsed = 0;      // the time that the sample stands for
  bool holds_gil = false;
  bool another_holds_gil = false;
  bool gil_changed_hands = false;
  bool same_stack = false;
};

// Gives a thread's samples their flags. The kernel's word is final for a thread that runs or
// sleeps. One that is only runnable may be starved, or displaced by the sampler itself, or just
// woken in its wait for the GIL, and its past tells which.
class StateClassifier {
 public:
  Flags classify(const StateSample& sample);
  // For time that was flagged kWaitsForCpu without a sample.
  void count_queueing(Ticks time) { queue_owed_ -= time; }

 private:
  bool waits_for_gil(const StateSample& sample);
  Flags cpu_flag(const StateSample& sample) const;

  Flags last_ = 0;
  Ticks ran_at_ = 0;
  bool wait_was_a_guess_ = false;
  // What the kernel has counted and samples have not yet shown.
  Ticks cpu_owed_ = 0;
  Ticks queue_owed_ = 0;
};

// One thread's stack, from sample to sample. Most of a sample's cost is making sure that each
// frame's code is still the same object, so that is done less often for outer frames that stay put.
class FollowedStack {
 public:
  const PythonStack& stack() const { return stack_; }

  // False if the stack kept changing under us. stack() stays as it was until accept().
  bool read(InterpreterReader& reader, const PythonThread& thread);
  bool has_changed() const;
  void accept();

 private:
  bool name_new_frames(InterpreterReader& reader);

  PythonStack stack_;
  std::vector<RawFrame> raw_;  // what `stack_` was made from, innermost first
  // What was read: the outermost `kept_` frames of `stack_`, then `rest_`.
  std::vector<RawFrame> next_raw_;
  std::size_t kept_ = 0;
  PythonStack rest_;
  // How many outer frames stayed put through the last series of samples, and through this one.
  std::size_t trusted_ = 0;
  std::size_t steady_ = 0;
  unsigned samples_ = 0;
};

// Where one thread's samples go.
struct SampleOutput {
  Writer& writer;
  StackWriter& stacks;
};

class SampledThread {
 public:
  explicit SampledThread(const PythonThread& thread) : thread_(thread) {}

  std::uint64_t serial() const { return thread_.serial; }
  Address state() const { return thread_.state; }
  // Whether it was blocked when last seen, and its samples are counted without reading it unless it
  // has run.
  bool is_at_rest() const { return flags_ == 0 && !must_read_; }

  // For periods, up to `time`, in which a thread at rest was passed over.
  void rest_until(Ticks time, std::uint64_t periods);
  // The same for one that may have moved on, whose last sample has to stand for those too.
  void hold_until(Ticks time, std::uint32_t periods);
  void sample(const Round& round, const KernelThread& kernel, const CpuProgress& progress,
              InterpreterReader& reader, SampleOutput output);
  void flush(SampleOutput output);
  // For a thread that has gone, whose last sample must not be held.
  void forget_stack(SampleOutput output);

 private:
  bool take_sample(const Round& round, Ticks before, Ticks start, const KernelThread& kernel,
                   const CpuProgress& progress, InterpreterReader& reader, SampleOutput output);
  void flag_late_start(const Round& round, const CpuProgress& progress, SampleOutput output);

  PythonThread thread_;
  StateClassifier classifier_;
  FollowedStack stack_;
  Flags flags_ = 0;
  long call_ = -1;  // the system call that it is blocked in
  bool must_read_ = true;
  std::uint64_t gil_switches_ = 0;
  Ticks seen_until_ = 0;
  // The run that is not written yet.
  Ticks run_start_ = 0;
  Ticks run_end_ = 0;
  std::uint64_t run_samples_ = 0;
  std::uint32_t run_stride_ = 1;  // the most samples that one reading of it counts for
  Ticks run_held_ = 0;            // since that reading
  Ticks longest_run_ = 0;
};

}  // namespace contprof
