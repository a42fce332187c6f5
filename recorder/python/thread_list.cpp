#include "recorder/python/thread_list.h"

#include <algorithm>
#include <utility>

namespace contprof {

ThreadList::ThreadList(InterpreterReader& reader, Writer& writer)
    : reader_(reader),
      writer_(writer),
      usage_bytes_(Allowance::of_overview(writer.ring().view(), 1.0 / 16)) {}

// Walking the interpreter's list costs system calls for each thread, so it is done only for
// a few rounds after a thread appears (its OS thread starts a little later), and now and then.
void ThreadList::refresh_if_due() {
  constexpr int kEagerRounds = 3;
  constexpr int kRoundsBetween = 25;
  const std::uint64_t newest = reader_.newest_serial();
  rounds_since_newest_ =
      newest == std::exchange(newest_serial_, newest) ? rounds_since_newest_ + 1 : 0;
  if (rounds_since_newest_ >= kEagerRounds && rounds_since_newest_ % kRoundsBetween != 0) return;
  const auto found = reader_.threads();
  if (!found) {
    rounds_since_newest_ = 0;
    return;
  }

  std::map<std::uint32_t, std::vector<PythonThread>> current;
  for (const PythonThread& thread : *found) current[thread.tid].push_back(thread);
  const RingView& view = writer_.ring().view();
  const std::size_t slots =
      std::min(view.header().slots_ever_used.load(), view.geometry().slot_count);
  for (const Slot& slot : view.slots().first(slots)) current.try_emplace(slot.tid.load(kRelaxed));
  current.erase(0);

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
    std::vector<SampledThread> kept;
    for (const PythonThread& state : states) {
      const auto known =
          std::find_if(thread.states.begin(), thread.states.end(),
                       [&](const auto& old) { return old.serial() == state.serial; });
      kept.push_back(known != thread.states.end() ? std::move(*known) : SampledThread(state));
      if (known != thread.states.end()) thread.states.erase(known);
    }
    for (SampledThread& gone : thread.states) gone.flush({writer_, thread.stacks});
    thread.states = std::move(kept);
  }
}

void ThreadList::sample(Round& round, bool look_at_all) {
  constexpr Ticks kLongRest = kTicksPerSecond / 4;
  constexpr Ticks kLongestOversight = ticks_from_ms(40);
  refresh_if_due();
  if (last_round_.time != 0) usage_bytes_.grow(round.time - last_round_.time);
  UsageOutput usage{writer_, usage_bytes_};
  if (usage_bytes_.is_spent()) {
    const std::size_t active = std::count_if(
        threads_.begin(), threads_.end(),
        [&](const auto& one) { return round.time - one.second.ran_at < kTicksPerSecond; });
    usage.shortest = usage_bytes_.time_to_earn(active * UsageOutput::kEventBytes);
  }

  // To get anywhere in Python, a thread that wakes must take the GIL or wait for it, and either
  // leaves a trace there. Without one, threads that have long been at rest take turns.
  look_at_all |= round.gil != last_round_.gil || round.is_long_after(last_round_.time);
  const std::uint64_t turns =
      look_at_all ? 1 : std::max<Ticks>(kLongestOversight / round.period, 1);
  std::uint64_t turn = ++rounds_;
  last_round_ = round;
  for (auto& [tid, thread] : threads_) {
    if (thread.is_ours) continue;
    if (const Ticks time = now(); time - round.time > round.period / 2) {
      round = {time, round.period, reader_.gil()};
    }
    const bool rests = round.time - thread.ran_at > kLongRest &&
                       std::all_of(thread.states.begin(), thread.states.end(),
                                   [&](const auto& state) { return state.is_at_rest(round.gil); });
    sample(round, thread, ++turn % turns == 0 || !rests, usage);
  }
}

void ThreadList::sample(const Round& round, Followed& thread, bool look, UsageOutput& usage) {
  const std::optional<Progress> progress = look ? thread.kernel.look(round.time) : Progress();
  if (!progress) return flush(thread);
  if (progress->has_run) thread.ran_at = round.time;
  for (SampledThread& state : thread.states) {
    state.sample(round, thread.kernel, *progress, reader_, {writer_, thread.stacks});
  }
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
