#include "recorder/sources/python/task_watcher.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "recorder/ring/current.h"

namespace contprof {
namespace {

constexpr Ticks kAgeAtFirstSample = ticks_from_ms(10);
constexpr Ticks kAgeWorthWriting = ticks_from_ms(20);
constexpr Ticks kLongAwait = ticks_from_ms(100);
// In system calls, of about 2 us each.
constexpr double kReadsPerSecond = 3000;
constexpr double kReadsInBurst = 3000;
constexpr std::size_t kReadsPerRound = 400;
constexpr std::size_t kReadsWhenLow = 50;  // more than a round earns, so some rounds do nothing
constexpr std::size_t kReadsPerDump = 30'000;
constexpr std::size_t kSamplesPerRound = 64;
constexpr std::size_t kMostLoops = 64;

}  // namespace

TaskWatcher::TaskWatcher(InterpreterReader& reader, const ThreadList& threads, Ring& ring)
    : reader_(reader),
      awaits_(reader),
      threads_(threads),
      ring_(ring),
      reads_(kReadsPerSecond, kReadsInBurst),
      bytes_(TokenBucket::of_overview(ring.view(), 1.0 / 8)) {}

TaskWatcher::~TaskWatcher() {
  if (writer_ != nullptr) ring_.give_back(*writer_);
}

void TaskWatcher::sample(const Round& round, bool for_dump) {
  round_start_ = round.start_after(last_round_);
  const Ticks elapsed = round.time - std::exchange(last_round_, round.time);
  reads_.grow(elapsed);
  bytes_.grow(elapsed);
  follow_table();
  if (watched_ == 0) return;
  find_running(round);
  sample_due(round, for_dump);
  if (!for_dump) return;
  for (TaskSlot& place : places_) {
    if (place.watch) write(*place.watch);
  }
}

void TaskWatcher::follow_table() {
  places_.resize(task_table.places_ever_used.load(std::memory_order_acquire));
  for (std::size_t i = 0; i < places_.size(); ++i) {
    TaskSlot& place = places_[i];
    const Ticks since = task_table.since[i].load(std::memory_order_acquire);
    if (since == place.since) continue;
    if (place.watch) {
      end_run(*place.watch);
      const auto loop = tasks_by_thread_state_.find(place.watch->task.thread_state);
      if (--loop->second == 0) tasks_by_thread_state_.erase(loop);
      --watched_;
    }
    place = {};
    const std::optional<TaskFacts> task =
        since != 0 ? task_table.facts[i].try_load() : std::nullopt;
    if (!task || task->since != since) continue;
    place.since = since;
    if (task->epoch != attached_epoch()) continue;
    place.context = task->context;
    place.due = since + kAgeAtFirstSample;
    place.watch = std::make_unique<WatchedTask>(WatchedTask{*task, {}, nullptr, 0, since, since});
    ++tasks_by_thread_state_[task->thread_state];
    ++watched_;
  }
}

// A task runs in its context, so the thread's context says which one to ask.
void TaskWatcher::find_running(const Round& round) {
  for (const auto& [thread_state, tasks] : tasks_by_thread_state_) {
    const Address context =
        reader_.memory().read<Address>(thread_state + reader_.layout().thread_context).value_or(0);
    int tries = 4;  // a program may give many tasks one context
    for (auto it = places_.begin(); context != 0 && tries > 0 && it != places_.end(); ++it) {
      if (it->context != context || it->watch->end >= round.time) continue;
      --tries;
      if (awaits_.is_running(it->watch->task)) note(round, *it, nullptr);
    }
  }
}

void TaskWatcher::sample_due(const Round& round, bool for_dump) {
  if (reads_.is_spent() && !for_dump) return;
  // New tasks of each age share one claim, so that a slow request is found both among a crowd of
  // young ones and among thousands of idle connections.
  const auto cohort_of = [&round](const TaskSlot& place) {
    const std::uint64_t ms =
        std::clamp<Ticks>((round.time - place.since) / ticks_from_ms(1), 0, 1 << 20);
    return static_cast<std::size_t>(std::bit_width(ms * ms * ms));
  };
  std::array<float, 64> cohorts{};
  known_due_.clear();
  new_due_.clear();
  for (TaskSlot& place : places_) {
    if (!place.watch || (place.due > round.time && !for_dump)) continue;
    const auto leeway = static_cast<float>(place.due - round.time);
    if (place.patience != 0) {
      known_due_.emplace_back(leeway / place.patience, &place);
    } else {
      new_due_.emplace_back(leeway, &place);
      ++cohorts[cohort_of(place)];
    }
  }
  for (auto& [leeway, place] : new_due_) leeway /= cohorts[cohort_of(*place)];

  const std::size_t samples = for_dump ? places_.size() : kSamplesPerRound;
  const std::size_t most =
      for_dump ? kReadsPerDump : (reads_.is_low() ? kReadsWhenLow : kReadsPerRound);
  std::size_t reads = sample_first(round, known_due_, samples, new_due_.empty() ? most : most / 2);
  reads += sample_first(round, new_due_, samples, most - std::min(reads, most / 2));
  if (!for_dump) reads_.spend(reads);
}

std::size_t TaskWatcher::sample_first(const Round& round, Queue& queue, std::size_t most_samples,
                                      std::size_t most_reads) {
  const auto last = queue.begin() + std::min(queue.size(), most_samples);
  std::nth_element(queue.begin(), last, queue.end());
  std::sort(queue.begin(), last);
  std::size_t reads = 0;
  for (auto it = queue.begin(); it != last; ++it) {
    reads += sample_task(round, *it->second, /*may_read=*/reads < most_reads);
  }
  return reads;
}

std::size_t TaskWatcher::sample_task(const Round& round, TaskSlot& place, bool may_read) {
  WatchedTask& watch = *place.watch;
  if (watch.end >= round.time) return 0;
  const auto tid = static_cast<std::uint32_t>(watch.task.tid);
  const bool loop_slept = !watch.chain.links.empty() && threads_.last_ran(tid) <= watch.end;
  if (!loop_slept && !may_read) return 0;
  const std::size_t check = loop_slept ? 0 : 1 + watch.chain.links.size() / 8;
  if (loop_slept || awaits_.is_unchanged(watch.task, watch.chain)) {
    note(round, place, watch.stack);
    return check;
  }
  PythonStack stack;
  const bool awaits = awaits_.read(watch.task, watch.chain, stack);
  const std::size_t cost = check + 4 + watch.chain.links.size();
  if (awaits) {
    note(round, place, share(std::move(stack)));
  } else if (awaits_.is_running(watch.task)) {
    note(round, place, nullptr);
  } else {
    // It moved just now, or has ended and left its span open.
    watch.chain.links.clear();
    place.due = round.time + (round.time - watch.end) / 2;
  }
  return cost;
}

void TaskWatcher::note(const Round& round, TaskSlot& place, const SharedStack& stack) {
  WatchedTask& watch = *place.watch;
  // Every round finds the task that runs, so that it ran says nothing of earlier rounds.
  const Ticks start =
      stack != nullptr ? round.start_after(watch.end) : std::max(watch.end, round_start_);
  const bool is_same = stack != nullptr && watch.stack != nullptr
                           ? stack == watch.stack || *stack == *watch.stack
                           : stack == watch.stack && start == watch.end;
  if (!is_same || watch.state_since == 0) {
    end_run(watch);
    watch.state_since = watch.start = start;
    watch.stack = stack;
  }
  watch.end = round.time;
  if (stack == nullptr) watch.chain.links.clear();

  // A late sample loses less, the longer a task has stayed put and the more tasks wait at that
  // place.
  const Ticks age = watch.end - watch.state_since;
  const Ticks company = std::max<Ticks>(watch.stack.use_count(), 1);
  place.due = round.time + age / std::max<Ticks>(4096 / company, 2);
  place.patience = static_cast<float>(age + kAgeWorthWriting) * static_cast<float>(company);
  // A kill leaves only what is in the ring.
  const Ticks held_back = watch.end - watch.start;
  if (held_back > std::clamp(age / 2, kTicksPerSecond, 60 * kTicksPerSecond) && !bytes_.is_low())
    write(watch);
}

// Thousands of tasks wait at a few places.
TaskWatcher::SharedStack TaskWatcher::share(PythonStack&& stack) {
  constexpr std::size_t kRemembered = 32;
  const auto known = std::find_if(recent_stacks_.begin(), recent_stacks_.end(),
                                  [&](const SharedStack& recent) { return *recent == stack; });
  if (known != recent_stacks_.end()) {
    std::rotate(recent_stacks_.begin(), known, std::next(known));
    return recent_stacks_.front();
  }
  if (recent_stacks_.size() == kRemembered) recent_stacks_.pop_back();
  return recent_stacks_.emplace_front(std::make_shared<const PythonStack>(std::move(stack)));
}

void TaskWatcher::end_run(WatchedTask& watch) {
  const bool is_long = watch.end - watch.state_since >= kLongAwait;
  const bool has_room = is_long ? !bytes_.is_spent() : !bytes_.is_low();
  const bool matters = watch.stack == nullptr || watch.end - watch.task.since >= kAgeWorthWriting;
  if (!matters || watch.start == watch.end) return;
  has_room ? write(watch) : ring_.count(Loss::kTaskUnseen);
}

void TaskWatcher::write(WatchedTask& watch) {
  if (watch.start == watch.end) return;
  const Record record{.category = Category::kTask,
                      .flags = watch.stack == nullptr ? kOnCpu : Flags{0},
                      .tid = static_cast<std::uint32_t>(watch.task.tid),
                      .start = std::exchange(watch.start, watch.end),
                      .end = watch.end,
                      .number = watch.task.id};
  if (writer_ == nullptr) writer_ = ring_.take_writer();
  if (writer_ == nullptr) return ring_.count(Loss::kNoThreadSlot);
  if (watch.stack == nullptr) {
    writer_->add(record);
    return bytes_.spend(StackWriter::kUsualRecordBytes);
  }
  if (stacks_.size() > kMostLoops) stacks_.clear();
  bytes_.spend(stacks_[record.tid].add(*writer_, record, *watch.stack));
}

}  // namespace contprof
