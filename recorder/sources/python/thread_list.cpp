#include "recorder/sources/python/thread_list.h"

#include <algorithm>
#include <utility>

namespace contprof {

ThreadList::ThreadList(InterpreterReader& reader, Writer& writer)
    : reader_(reader),
      writer_(writer),
      usage_bytes_(TokenBucket::of_overview(writer.ring().view(), 1.0 / 16)) {}

// Walking the interpreter's list costs system calls for each thread, so it is done only while
// threads come and go, and now and then.
bool ThreadList::is_refresh_due(Ticks time) {
  constexpr Ticks kTimeToStart = kTicksPerSecond / 2;
  constexpr Ticks kBetweenChecks = kTicksPerSecond / 4;
  constexpr Ticks kBetweenWalks = 5 * kTicksPerSecond;
  // In every round: a native thread's new state can come and go with no trace in the GIL.
  const std::uint64_t newest = reader_.newest_serial();
  if (newest != std::exchange(newest_serial_, newest)) changed_at_ = time;
  if (changed_at_ == time || time - walked_at_ >= kBetweenWalks ||
      (is_unsettled_ && time - changed_at_ < kTimeToStart)) {
    return true;
  }
  if (time - checked_at_ < kBetweenChecks) return false;
  checked_at_ = time;
  return is_unsettled_ || recording_threads() != recording_;
}

std::vector<std::uint32_t> ThreadList::recording_threads() const {
  std::vector<std::uint32_t> tids;
  for (const Slot& slot : writer_.ring().view().used_slots())
    tids.push_back(slot.tid.load(kRelaxed));
  return tids;
}

void ThreadList::refresh(Ticks time) {
  walked_at_ = time;
  const auto found = reader_.threads();
  is_unsettled_ = !found;
  if (!found) {
    changed_at_ = time;
    return;
  }
  std::map<std::uint32_t, std::vector<PythonThread>> current;
  for (const PythonThread& thread : *found) {
    // Until its own thread starts, a state names none, or the one that made it.
    is_unsettled_ |= thread.tid == 0 || current.contains(thread.tid);
    current[thread.tid].push_back(thread);
  }
  recording_ = recording_threads();
  for (const std::uint32_t tid : recording_) current.try_emplace(tid);
  current.erase(0);

  for (ThreadTurn& turn : turns_) catch_up(turn, last_round_.time);
  turns_.clear();
  for (auto it = threads_.begin(); it != threads_.end();) {
    const bool has_gone = !current.contains(it->first);
    if (has_gone) flush(it->second);
    it = has_gone ? threads_.erase(it) : std::next(it);
  }
  for (const auto& [tid, states] : current) {
    const auto [place, is_new] = threads_.try_emplace(tid, tid);
    Followed& thread = place->second;
    thread.is_ours =
        states.empty() && (is_new ? thread.kernel.is_the_recorders_own() : thread.is_ours);
    match_states(thread, states);
    if (!thread.is_ours) turns_.push_back({&thread, states.empty() ? 0 : states.front().state});
  }
}

void ThreadList::match_states(Followed& thread, const std::vector<PythonThread>& states) {
  std::vector<SampledThread> kept;
  for (const PythonThread& state : states) {
    const auto known =
        std::find_if(thread.states.begin(), thread.states.end(),
                     [&](const SampledThread& old) { return old.serial() == state.serial; });
    kept.push_back(known != thread.states.end() ? std::move(*known) : SampledThread(state));
    if (known != thread.states.end()) thread.states.erase(known);
  }
  for (SampledThread& gone : thread.states) gone.flush({writer_, thread.stacks});
  thread.states = std::move(kept);
}

void ThreadList::sample(Round& round, bool sample_all) {
  constexpr Ticks kLongestOversight = ticks_from_ms(50);
  if (round.held_periods != 0) hold(round);
  if (is_refresh_due(round.time)) refresh(round.time);
  usage_bytes_.grow(round.time - last_round_.time);
  UsageOutput usage{writer_, usage_bytes_};
  if (usage_bytes_.is_spent()) {
    const std::size_t active = std::count_if(
        turns_.begin(), turns_.end(),
        [&](const ThreadTurn& turn) { return round.time - turn.thread->ran_at < kTicksPerSecond; });
    usage.shortest = usage_bytes_.time_to_earn(active * UsageOutput::kEventBytes);
  }

  // To get anywhere in Python, a thread that wakes must take the GIL or wait for it. Either leaves
  // a trace there, unless it was the last to hold it. Without one, threads at rest are passed over.
  const Round before = std::exchange(last_round_, round);
  const bool has_trace = round.gil != before.gil || round.is_long_after(before.time);
  const bool is_due = round.time - all_seen_at_ + round.period / 2 >= kLongestOversight;
  sample_all |= has_trace || is_due;
  if (sample_all) all_seen_at_ = round.time;
  for (ThreadTurn& turn : turns_) {
    if (turn.rests && !sample_all && turn.state != round.gil.last_holder) {
      turn.passed_over += round.weight;
      continue;
    }
    if (const Ticks time = now(); time - round.time > round.period / 2) {
      round.time = time;
      round.gil = reader_.gil();
    }
    catch_up(turn, before.time);
    sample(round, turn, usage);
  }
}

void ThreadList::hold(const Round& round) {
  for (ThreadTurn& turn : turns_) {
    catch_up(turn, last_round_.time);
    for (SampledThread& state : turn.thread->states)
      state.hold_until(round.held_until, round.held_periods);
  }
}

void ThreadList::catch_up(ThreadTurn& turn, Ticks time) {
  const std::uint32_t rounds = std::exchange(turn.passed_over, 0);
  if (rounds == 0 || time <= turn.thread->sampled_at) return;
  for (SampledThread& state : turn.thread->states) state.rest_until(time, rounds);
  turn.thread->sampled_at = time;
}

void ThreadList::sample(const Round& round, ThreadTurn& turn, UsageOutput& usage) {
  constexpr Ticks kLongRest = kTicksPerSecond / 4;
  Followed& thread = *turn.thread;
  const std::optional<CpuProgress> progress = thread.kernel.sample(round.time);
  turn.rests = false;
  if (!progress) {
    is_unsettled_ = true;
    for (SampledThread& state : thread.states) state.forget_stack({writer_, thread.stacks});
    return flush(thread);
  }
  if (progress->has_run) thread.ran_at = round.time;
  cpu_ += progress->cpu;
  turn.rests = round.time - thread.ran_at > kLongRest && thread.states.size() <= 1;
  for (SampledThread& state : thread.states) {
    state.sample(round, thread.kernel, *progress, reader_, {writer_, thread.stacks});
    turn.rests &= state.is_at_rest();
  }
  if (turn.rests) thread.kernel.close_files();
  thread.usage.add(round, std::exchange(thread.sampled_at, round.time), *progress,
                   thread.kernel.knows_run_queue(), usage);
}

void ThreadList::flush(Followed& thread) {
  for (SampledThread& state : thread.states) state.flush({writer_, thread.stacks});
  UsageOutput usage{writer_, usage_bytes_};
  thread.usage.flush(usage);
}

void ThreadList::flush() {
  for (auto& [tid, thread] : threads_) flush(thread);
}

Ticks ThreadList::last_ran(std::uint32_t tid) const {
  const auto found = threads_.find(tid);
  return found != threads_.end() ? found->second.ran_at : kNever;
}

}  // namespace contprof
