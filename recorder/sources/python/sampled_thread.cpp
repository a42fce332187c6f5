#include "recorder/sources/python/sampled_thread.h"

#include <algorithm>
#include <utility>

#include "recorder/args.h"
#include "recorder/sources/native_stacks/process.h"

namespace contprof {
namespace {

// A run is written after this long, then four times as long, and so on. A new state soon reaches
// the ring, which may be all that is left after a kill, and an old one is seldom repeated.
constexpr Ticks kFirstRun = kTicksPerSecond / 16;
constexpr Ticks kLongestRun = 16 * kTicksPerSecond;

}  // namespace

void SampledThread::rest_until(Ticks time, std::uint64_t rounds) {
  const Ticks before = std::exchange(seen_until_, time);
  if (stack_.stack().frames.empty()) return;
  if (run_samples_ == 0) run_start_ = before;
  run_samples_ += rounds;
  run_end_ = time;
}

void SampledThread::sample(const Round& round, const KernelThread& kernel, const Progress& progress,
                           InterpreterReader& reader, SampleOutput output) {
  // A thread that has not run cannot have changed its stack, however long ago the last round was.
  const bool is_unchanged = !progress.has_run && seen_until_ != 0;
  const Ticks start = is_unchanged ? seen_until_ : round.start_after(seen_until_);
  const Ticks before = std::exchange(seen_until_, round.time);
  if (progress.has_run) flag_late_start(round, progress, output);

  // Some sandboxes have coarse CPU clocks, so look anyway at a thread that may be at work.
  const bool may_have_changed = !is_unchanged || must_look_ || round.gil.holder == thread_.state ||
                                (flags_ & (kHoldsGil | kOnCpu | kWaitsForGil)) != 0;
  if (may_have_changed) {
    must_look_ = !look(round, before, start, kernel, progress, reader, output);
    if (must_look_) return output.writer.ring().count(Loss::kSampleUnreadable);
  } else if (flags_ == kWaitsForCpu) {
    judge_.count_queueing(round.time - start);
  }
  gil_switches_ = round.gil.switches;
  if (stack_.stack().frames.empty()) return;

  if (start != run_end_) flush(output);
  if (run_samples_ == 0) run_start_ = start;
  run_samples_ += round.weight;
  run_stride_ = std::max(run_stride_, round.weight);
  run_end_ = round.time;
  if (run_end_ - run_start_ < longest_run_) return;
  // Since when a woken thread has waited for a CPU is known only once it has got one.
  if (flags_ == 0 && !may_have_changed && kernel.state(round.gil).state == ThreadState::kRunnable &&
      run_end_ - run_start_ < longest_run_ + kTicksPerSecond) {
    return;
  }
  flush(output);
  must_look_ = true;
  longest_run_ = std::min(4 * longest_run_, kLongestRun);
}

bool SampledThread::look(const Round& round, Ticks before, Ticks start, const KernelThread& kernel,
                         const Progress& progress, InterpreterReader& reader, SampleOutput output) {
  if (!stack_.read(reader, thread_)) return false;
  const bool same_stack = !stack_.has_changed();
  if (!same_stack) {
    flush(output);
    longest_run_ = kFirstRun;
  }
  stack_.accept();

  const bool holds_gil = round.gil.holder == thread_.state;
  const bool is_in_python = !stack_.stack().frames.empty();
  const KernelState seen =
      is_in_python ? kernel.state(round.gil) : KernelState{ThreadState::kAsleep};
  const Flags flags = !is_in_python
                          ? 0
                          : judge_.judge({.state = seen.state,
                                          .progress = progress,
                                          .time = round.time,
                                          .time_before = before,
                                          .elapsed = round.time - start,
                                          .holds_gil = holds_gil,
                                          .another_holds_gil = !holds_gil && round.gil.holder != 0,
                                          .gil_changed_hands = round.gil.switches != gil_switches_,
                                          .same_stack = same_stack});
  // One that was met as it woke is taken to be in the same call.
  const long call = same_stack && seen.call < 0 ? call_ : seen.call;
  if (flags != flags_ || call != call_) flush(output);
  flags_ = flags;
  call_ = call;
  return true;
}

// A thread that was woken and then kept from a CPU looked asleep, since its clock stood still.
void SampledThread::flag_late_start(const Round& round, const Progress& progress,
                                    SampleOutput output) {
  if (flags_ != 0 || run_samples_ == 0) return;
  const Ticks waited = std::min({progress.queued + progress.cpu - (round.time - run_end_),
                                 progress.queued, run_end_ - run_start_});
  if (waited < round.period / 2) return;
  const Ticks end = run_end_;
  const std::uint64_t samples = std::min<std::uint64_t>(
      (waited + round.period / 2) / round.period * round.weight, run_samples_);
  run_samples_ -= samples;
  if (run_samples_ != 0) {
    run_end_ -= waited;
    flush(output);
    run_start_ = run_end_;
  }
  run_end_ = end;
  run_samples_ = samples;
  flags_ = kWaitsForCpu;
  judge_.count_queueing(end - run_start_);
}

void SampledThread::flush(SampleOutput output) {
  if (run_samples_ == 0) return;
  const bool is_blocked = (flags_ & ~kHoldsGil) == 0 && call_ >= 0;
  const std::string call = is_blocked ? native::syscall_name(call_) : "";
  ArgsBuilder args;
  if (run_stride_ > 1) args.add("stride", std::int64_t{std::exchange(run_stride_, 1)});
  output.stacks.add(output.writer,
                    {.category = Category::kSample,
                     .flags = flags_,
                     .tid = thread_.tid,
                     .start = run_start_,
                     .end = run_end_,
                     .number = std::exchange(run_samples_, 0),
                     .name = output.writer.intern(Category::kSample, call),
                     .args = {0, args.bytes()}},
                    stack_.stack());
}

}  // namespace contprof
