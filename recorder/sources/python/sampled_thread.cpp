#include "recorder/sources/python/sampled_thread.h"

#include <algorithm>
#include <iterator>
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

Flags StateClassifier::classify(const StateSample& sample) {
  const Ticks elapsed = sample.elapsed;
  if (sample.progress.has_run) {
    cpu_owed_ = std::clamp(cpu_owed_ + sample.progress.cpu, -elapsed, 2 * elapsed);
    queue_owed_ = std::clamp(queue_owed_ + sample.progress.queued, -elapsed, 2 * elapsed);
  }
  last_ = waits_for_gil(sample) ? kWaitsForGil : cpu_flag(sample);
  if (last_ == kOnCpu) cpu_owed_ -= elapsed;
  if (last_ == kWaitsForCpu) queue_owed_ -= elapsed;
  if (sample.holds_gil) last_ |= kHoldsGil;
  if (sample.progress.has_run) ran_at_ = sample.time;
  return last_;
}

bool StateClassifier::waits_for_gil(const StateSample& sample) {
  const bool follows_a_guess = std::exchange(wait_was_a_guess_, false);
  if (sample.holds_gil || sample.state == ThreadState::kAsleepElsewhere) return false;
  if (sample.state == ThreadState::kAsleepOnGil) return true;
  if (!sample.another_holds_gil) return false;

  // A waiter wakes every 5 ms, asks for the GIL, and sleeps again.
  const bool only_polled = sample.same_stack && sample.progress.cpu < sample.elapsed / 10;
  if (sample.state == ThreadState::kAsleep) {
    const bool ran_lately = sample.time_before - ran_at_ <= ticks_from_ms(6);
    if (only_polled && ran_lately && (sample.progress.has_run || last_ == kWaitsForGil))
      return true;
  } else if (only_polled && last_ == kWaitsForGil) {
    return true;
  }
  // One that is made to hand the GIL over often loses its CPU to the taker before it can sleep.
  // So does one that lets go of it for native work, but that one is then seen to get on.
  wait_was_a_guess_ = sample.state != ThreadState::kRunning && sample.gil_changed_hands &&
                      (last_ & (kHoldsGil | kWaitsForGil)) != 0 &&
                      sample.progress.cpu >= sample.elapsed / 10 &&
                      !(follows_a_guess && sample.same_stack);
  return wait_was_a_guess_;
}

Flags StateClassifier::cpu_flag(const StateSample& sample) const {
  switch (sample.state) {
    case ThreadState::kRunning:
    case ThreadState::kAsleepOnGil:  // it held the GIL as the round began
      return kOnCpu;
    case ThreadState::kRunnable: {
      // The kernel gathers timers, so the sampler meets a sleeper at its waking more than by
      // chance.
      const bool has_just_woken =
          !sample.holds_gil && (last_ & (kOnCpu | kWaitsForCpu)) == 0 && sample.same_stack &&
          sample.progress.cpu + sample.progress.queued < sample.elapsed / 10;
      if (sample.progress.has_run && has_just_woken) return 0;
      // The sampler may itself have taken this thread's CPU. So such samples are divided to agree
      // with the kernel's counts of CPU time and run-queue delay.
      const bool has_queued = queue_owed_ > cpu_owed_ && 2 * queue_owed_ >= sample.elapsed;
      return !sample.progress.has_run || has_queued ? kWaitsForCpu : kOnCpu;
    }
    default:
      return 0;
  }
}

bool FollowedStack::read(InterpreterReader& reader, const PythonThread& thread) {
  constexpr int kAttempts = 8;
  for (int attempt = 1; attempt <= kAttempts; ++attempt) {
    rest_.frames.clear();
    if (!reader.read_frames(thread, next_raw_, rest_.cut)) continue;
    // A generator that yields as it is read loses the link to its caller. A thread can also have
    // a new outermost frame, but then every attempt says so.
    const bool has_lost_its_callers = !next_raw_.empty() && next_raw_.size() <= raw_.size() &&
                                      !stack_.cut && next_raw_.back().code != raw_.back().code;
    if ((!has_lost_its_callers || attempt == kAttempts) && name_new_frames(reader)) return true;
  }
  return false;
}

bool FollowedStack::name_new_frames(InterpreterReader& reader) {
  const std::size_t same =
      std::mismatch(raw_.rbegin(), raw_.rend(), next_raw_.rbegin(), next_raw_.rend()).first -
      raw_.rbegin();
  // The first sample of a series checks all. Every sample checks the innermost frame.
  const bool may_keep = samples_ != 0 && !next_raw_.empty() && raw_.size() == stack_.frames.size();
  kept_ = may_keep ? std::min({same, trusted_, next_raw_.size() - 1}) : 0;
  return reader.name_frames(std::span(next_raw_).first(next_raw_.size() - kept_), rest_);
}

bool FollowedStack::has_changed() const {
  return rest_.cut != stack_.cut || !std::equal(stack_.frames.begin() + kept_, stack_.frames.end(),
                                                rest_.frames.begin(), rest_.frames.end());
}

void FollowedStack::accept() {
  constexpr unsigned kSamplesInSeries = 16;
  const auto [old_end, fresh] = std::mismatch(stack_.frames.begin() + kept_, stack_.frames.end(),
                                              rest_.frames.begin(), rest_.frames.end());
  stack_.frames.erase(old_end, stack_.frames.end());
  trusted_ = std::min(trusted_, stack_.frames.size());
  steady_ = std::min(steady_, stack_.frames.size());
  std::move(fresh, rest_.frames.end(), std::back_inserter(stack_.frames));
  rest_.frames.clear();
  stack_.cut = rest_.cut;
  raw_.swap(next_raw_);
  if (samples_ == 0) trusted_ = std::exchange(steady_, stack_.frames.size());
  samples_ = (samples_ + 1) % kSamplesInSeries;
}

void SampledThread::rest_until(Ticks time, std::uint64_t periods) {
  if (time <= seen_until_) return;
  const Ticks before = std::exchange(seen_until_, time);
  if (stack_.stack().frames.empty()) return;
  if (run_samples_ == 0) run_start_ = before;
  run_samples_ += periods;
  run_end_ = time;
}

void SampledThread::hold_until(Ticks time, std::uint32_t periods) {
  if (time <= seen_until_ || stack_.stack().frames.empty()) return;
  run_held_ = time - seen_until_;
  run_stride_ = std::max(run_stride_, periods);
  rest_until(time, periods);
}

void SampledThread::sample(const Round& round, const KernelThread& kernel,
                           const CpuProgress& progress, InterpreterReader& reader,
                           SampleOutput output) {
  // A thread that has not run cannot have changed its stack, however long ago the last round was.
  const bool is_unchanged = !progress.has_run && seen_until_ != 0;
  const Ticks start = is_unchanged ? seen_until_ : round.start_after(seen_until_);
  const Ticks before = std::exchange(seen_until_, round.time);
  if (progress.has_run) flag_late_start(round, progress, output);

  // Some sandboxes have coarse CPU clocks, so a thread that may be at work is read anyway.
  const bool may_have_changed = !is_unchanged || must_read_ || round.gil.holder == thread_.state ||
                                (flags_ & (kHoldsGil | kOnCpu | kWaitsForGil)) != 0;
  if (may_have_changed) {
    must_read_ = !take_sample(round, before, start, kernel, progress, reader, output);
    if (must_read_) return output.writer.ring().count(Loss::kSampleUnreadable);
  } else if (flags_ == kWaitsForCpu) {
    classifier_.count_queueing(round.time - start);
  }
  gil_switches_ = round.gil.switches;
  if (stack_.stack().frames.empty()) return;

  // A reader takes a run's longest stride for all of it, so the full rate begins a new one.
  const bool has_sped_up = may_have_changed && round.weight == 1 && run_stride_ > 2;
  // A sparse sample of running code is matched with the op of its instant, so that must be kept.
  const bool stands_alone = round.weight > 2 && (flags_ & kOnCpu) != 0;
  if (start != run_end_ || has_sped_up || stands_alone) flush(output);
  if (run_samples_ == 0) run_start_ = start;
  run_samples_ += round.weight;
  run_stride_ = std::max(run_stride_, round.weight);
  run_end_ = round.time;
  run_held_ = 0;
  if (run_end_ - run_start_ < longest_run_) return;
  // Since when a woken thread has waited for a CPU is known only once it has got one.
  if (flags_ == 0 && !may_have_changed && kernel.state(round.gil).state == ThreadState::kRunnable &&
      run_end_ - run_start_ < longest_run_ + kTicksPerSecond) {
    return;
  }
  flush(output);
  must_read_ = true;
  longest_run_ = std::min(4 * longest_run_, kLongestRun);
}

bool SampledThread::take_sample(const Round& round, Ticks before, Ticks start,
                                const KernelThread& kernel, const CpuProgress& progress,
                                InterpreterReader& reader, SampleOutput output) {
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
  const Flags flags =
      !is_in_python
          ? 0
          : classifier_.classify({.state = seen.state,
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
void SampledThread::flag_late_start(const Round& round, const CpuProgress& progress,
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
  classifier_.count_queueing(end - run_start_);
}

void SampledThread::forget_stack(SampleOutput output) {
  flush(output);
  stack_ = {};
}

void SampledThread::flush(SampleOutput output) {
  if (run_samples_ == 0) return;
  const bool is_blocked = (flags_ & ~kHoldsGil) == 0 && call_ >= 0;
  const std::string call = is_blocked ? native_stacks::syscall_name(call_) : "";
  ArgsBuilder args;
  if (run_stride_ > 1) args.add("stride", std::int64_t{std::exchange(run_stride_, 1)});
  if (run_held_ > 0) args.add("held_us", std::exchange(run_held_, 0) * kTickNs / 1000);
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
