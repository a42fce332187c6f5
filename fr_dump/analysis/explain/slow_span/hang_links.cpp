// These follow a wait by what was captured while it lasted, and by what has died or is stuck.
#include <fmt/core.h>

#include <algorithm>

#include "base/quantities.h"
#include "base/text.h"
#include "fr_dump/analysis/explain/common/last_state.h"
#include "fr_dump/analysis/explain/slow_span/measures.h"
#include "fr_dump/analysis/explain/slow_span/phrases.h"
#include "fr_dump/analysis/explain/slow_span/resources.h"
#include "fr_dump/analysis/explain/slow_span/stuck_threads.h"
#include "fr_dump/analysis/explain/slow_span/waits.h"
#include "recorder/event_names.h"

namespace contprof::explain {
namespace {

using Awaited = ThreadWait::Kind;

constexpr double kLongWaitForSuspectsMs = 700;

ThreadWait captured_wait(const Wait& wait) {
  const Capture* capture = capture_of(wait.analysis, wait.contribution);
  return capture != nullptr ? capture->wait : ThreadWait();
}

bool is_long(const Wait& wait) {
  return wait.inputs.is_hang() || wait.contribution.ms >= kLongWaitForSuspectsMs;
}

// The times of the range's baseline, on that process's clock.
IntervalSet healthy_times(const Wait& wait, const Recording& process) {
  const JobClock& clock = wait.inputs.clock;
  return wait.inputs.root.baseline_times().shifted(clock.shift_of(wait.inputs.process.info()).ns -
                                                   clock.shift_of(process.info()).ns);
}

Link link_back(const Wait& wait, const Recording& process, std::uint32_t tid, std::string who,
               bool is_inferred) {
  return {nullptr, {}, std::move(who), {}, is_inferred, {}, wait.node_of(process, tid)};
}

Link link_ending_in(Finding end, std::string who) {
  const auto describe = [](const Finding& behind, Finding& finding) {
    if (behind.verdict == Verdict::kSlow) return;
    finding.cause = behind.cause;
    finding.summary =
        fmt::format("waiting for something that is {}: {}",
                    behind.cause == Cause::kStopped ? "stopped" : "dead", behind.summary);
  };
  return {nullptr, {}, std::move(who), describe, false, std::move(end)};
}

std::optional<Link> link_into(const Wait& wait, Recording& process,
                              std::shared_ptr<const WindowData> window, std::uint32_t tid,
                              std::string who, bool is_inferred) {
  if (std::ranges::count(wait.trail_in(process), tid) != 0)
    return link_back(wait, process, tid, who, is_inferred);
  const IntervalSet waits = long_waits(wait.contribution).shifted(wait.shift_to(process));
  Link link{
      &process, analyse_thread(std::move(window), tid, waits), std::move(who), {}, is_inferred};
  if (wait.inputs.is_hang()) link.analysis.subject.slow.flags = kUnfinished;
  return link.contribution() != nullptr ? std::optional(std::move(link)) : std::nullopt;
}

Recording* recording_of(const Wait& wait, std::int64_t pid) {
  const auto is_it = [&](const Recording& one) {
    return one.info().pid == pid && one.info().host == wait.process.info().host;
  };
  for (const WaitNode& node : wait.trail) {
    if (is_it(wait.inputs.processes[node.process])) return &wait.inputs.processes[node.process];
  }
  const auto found = std::ranges::find_if(wait.inputs.processes, is_it);
  return found != wait.inputs.processes.end() ? &*found : nullptr;
}

// A process with no recording is known only from the outside.
Link link_to_unrecorded(const Wait& wait, const StateMark& mark, const IntervalSet& times) {
  const WindowData& window = *wait.analysis.window;
  const ThreadWait its = ThreadWait::from(mark.args);
  const auto pid =
      static_cast<std::uint32_t>(std::clamp(number_arg(mark.args, "pid").value_or(0), 0.0, 1e9));
  const std::string who = other_process_name(window, mark);
  Finding end;
  end.cause = Cause::kBlocked;
  end.summary = "it " + other_process_state(window, mark);
  path_of(window, mark.stack).point(end);
  add_fork_evidence(window, pid, its, times, end);
  // It cannot exit until its output is read, and the reader waits for that exit.
  const bool needs_waiter = its.writes && std::ranges::count(its.pids, window.info.pid) != 0;
  const ThreadWait own = captured_wait(wait);
  const bool waits_for_exit = own.kind == Awaited::kChild || own.writes;
  if (wait.inputs.is_hang() && ((needs_waiter && waits_for_exit) || its.holder == pid)) {
    end.cause = Cause::kDeadlock;
    end.verdict = Verdict::kDeadlock;
    end.summary = "deadlock: " + end.summary +
                  (needs_waiter ? ", which only the waiter would read" : ", which it holds itself");
    if (needs_waiter)
      end.advice = "read the child's output before waiting for it, as communicate() does";
  }
  return {nullptr, {}, who, {}, false, std::move(end)};
}

// The chain goes on with the process's most suspect thread, or else back to one that it has met.
std::optional<Link> link_to_process(const Wait& wait, Recording& other, bool is_inferred) {
  const IntervalSet waits = long_waits(wait.contribution).shifted(wait.shift_to(other));
  const IntervalSet healthy = healthy_times(wait, other);
  IntervalSet times = healthy;
  for (const Period time : waits.items) times.add(time);
  const std::shared_ptr<const WindowData> window =
      read_window(other, times, other.coverage().has_detail_for(waits.hull()));
  const std::vector<std::uint32_t> met = wait.trail_in(other);
  std::vector<StuckThread> stuck = stuck_threads(*window, waits, healthy, met);
  const std::uint32_t pid = other.info().pid;
  std::stable_partition(stuck.begin(), stuck.end(),
                        [&](const StuckThread& one) { return one.tid == pid; });
  if (!met.empty())
    std::erase_if(stuck, [](const StuckThread& one) { return one.suspicion() < 0.6; });
  if (!stuck.empty())
    return link_into(wait, other, window, stuck.front().tid, process_name(other), is_inferred);
  if (is_inferred) return std::nullopt;
  if (met.empty()) return link_into(wait, other, window, pid, process_name(other), false);
  return wait.inputs.is_hang()
             ? std::optional(link_back(wait, other, met.front(), process_name(other), false))
             : std::nullopt;
}

// Whether some function has been entered again, as from a finalizer or a signal handler.
bool is_reentered(const WindowData& window, const Stack& stack) {
  const std::vector<Frame> frames = window.stacks.frames_of(stack);
  const Frame& inner = stack.line();
  return std::ranges::any_of(frames, [&](const Frame& frame) {
    return (is_same_function(frame, inner) && frame.line > inner.line) ||
           (is_same_function(frame, stack.innermost) && frame.line > stack.innermost.line);
  });
}

const Failure* failure_behind(const Wait& wait, const ThreadWait& captured) {
  // Prefetching and queues hide a death for a while.
  constexpr std::ptrdiff_t kMostHealthySince = 16;
  const Period time = long_waits(wait.contribution).hull();
  const bool has_baseline = !healthy_times(wait, wait.process).empty();
  const Failure* best = nullptr;
  for (const Failure& failure : wait.inputs.failures()) {
    const std::int64_t ns = failure.time_ns - wait.shift_to(*failure.recording);
    const auto since =
        std::ranges::count_if(wait.inputs.root.subject.baseline, [&](const Range& range) {
          return range.time.begin_ns > ns && range.time.begin_ns < time.begin_ns;
        });
    const bool is_recent = ns > time.begin_ns - 2 * kSecondNs;
    const bool is_own = failure.pid == wait.process.info().pid &&
                        (failure.tid == 0 || failure.tid == wait.analysis.subject.slow.tid);
    if (is_own || ns > time.end_ns - 100 * kMsNs || (failure.is_ordinary && !is_recent)) continue;
    if (since > (is_recent ? kMostHealthySince : 0) || (!is_recent && !has_baseline)) continue;
    // A wait that is known to be for the living is not for the dead.
    if (captured.kind == Awaited::kFile ||
        (captured.kind == Awaited::kChild && !captured.pids.empty()))
      continue;
    if (failure.is_ordinary &&
        (captured.kind == Awaited::kFileLock || captured.writes || !wait.inputs.is_hang()))
      continue;
    if (failure.is_clean && system_call_of(wait.analysis, wait.contribution).ends_with("sleep") &&
        captured.kind != Awaited::kPath)
      continue;
    const auto merit = [](const Failure& one) {
      return std::tuple(!one.is_ordinary, !one.is_effect, -one.time_ns);
    };
    if (best == nullptr || merit(failure) > merit(*best)) best = &failure;
  }
  return best;
}

}  // namespace

std::optional<Link> link_to_holder(const Wait& wait) {
  const auto& window = wait.analysis.window;
  const Blame& blame = wait.contribution.blame;
  if (blame.cause == Cause::kGil && blame.tid != 0) {
    const Capture* its = window->thread(blame.tid).capture_in(wait.contribution.times);
    if (its == nullptr || its->wait.holder == 0 || !wait.inputs.is_hang()) return std::nullopt;
    return link_into(wait, wait.process, window, blame.tid,
                     "the GIL, which thread " + window->thread_name(blame.tid) + " holds", false);
  }
  const ThreadWait captured = captured_wait(wait);
  if (captured.holder == 0) return std::nullopt;
  const bool is_own = captured.holder == wait.analysis.subject.slow.tid;
  const std::string thread = "thread " + window->thread_name(captured.holder);
  const std::string held_in = captured.held_in.empty() ? "" : " in " + short_text(captured.held_in);
  const std::string who = captured.kind == Awaited::kThread ? thread + " to end"
                          : is_own ? "a lock that the same thread holds" + held_in
                                   : fmt::format("a lock that {} holds{}", thread, held_in);
  // A wait that has ended was no deadlock, so the two captures were not of one moment.
  if (!is_long(wait) && std::ranges::count(wait.trail_in(wait.process), captured.holder) != 0)
    return std::nullopt;
  return link_into(wait, wait.process, window, captured.holder, who, false);
}

std::optional<Link> link_to_other_end(const Wait& wait) {
  const WindowData& window = *wait.analysis.window;
  const IntervalSet& times = wait.contribution.times;
  const ThreadWait captured = captured_wait(wait);
  std::vector<std::int64_t> pids = captured.pids;
  // A pipe of multiprocessing has both its ends in every process that shares it.
  if (pids.size() > 1) std::erase(pids, window.info.pid);
  std::stable_partition(pids.begin(), pids.end(), [&](std::int64_t pid) {
    const Recording* other = recording_of(wait, pid);
    return other == nullptr || wait.can_lead_to(*other);
  });
  for (const std::int64_t pid : pids) {
    if (Recording* other = recording_of(wait, pid)) {
      const bool is_idle_reader =
          other == &wait.process && !captured.writes && captured.kind == Awaited::kPipe;
      if (std::optional<Link> link = link_to_process(wait, *other, is_idle_reader)) return link;
    } else if (const StateMark* mark = mark_about(window, kOtherProcessName, "pid", pid, times)) {
      Link link = link_to_unrecorded(wait, *mark, times);
      // The finding tells of the other end already, and keeps its line unless there is a better.
      if (link.end->where || link.end->verdict != Verdict::kSlow) return link;
    }
  }
  return std::nullopt;
}

std::optional<Link> link_to_dead_or_stopped(const Wait& wait) {
  if (!is_long(wait)) return std::nullopt;
  const WindowData& window = *wait.analysis.window;
  const ThreadWait captured = captured_wait(wait);
  const auto may_be_awaited = [&captured](double pid) {
    return captured.pids.empty() || std::ranges::count(captured.pids, pid) != 0;
  };
  for (Recording& other : wait.inputs.processes) {
    if (!other.info().trigger.stopped || !wait.can_lead_to(other) ||
        !may_be_awaited(other.info().pid))
      continue;
    LastState state(other);
    const std::uint32_t tid = state.open.empty() ? other.info().pid : state.open.back().tid;
    return link_ending_in(stopped_finding(process_name(other), state.threads[tid].path), {});
  }
  for (const StateMark& mark : window.marks) {
    const std::string_view state =
        mark.name == kOtherProcessName ? text_arg(mark.args, "state") : "";
    if ((state == "T" || state == "t") &&
        may_be_awaited(number_arg(mark.args, "pid").value_or(0)) &&
        mark.time_ns >= wait.contribution.times.hull().begin_ns)
      return link_ending_in(
          stopped_finding(other_process_name(window, mark), path_of(window, mark.stack)), {});
  }
  const Failure* failure = failure_behind(wait, captured);
  if (failure == nullptr) return std::nullopt;
  Finding end = failure->finding();
  const std::int64_t lead_ns = long_waits(wait.contribution).hull().begin_ns -
                               (failure->time_ns - wait.shift_to(*failure->recording));
  end.evidence.push_back(
      fmt::format("that it waits for this is inferred: the end came {} {} the wait began",
                  format_ms(to_ms(std::abs(lead_ns))), lead_ns > 0 ? "before" : "after"));
  return link_ending_in(std::move(end), {});
}

std::optional<Link> link_to_suspect(const Wait& wait) {
  const Stack* own = wait.contribution.blame.at;
  if (!is_long(wait) || own == nullptr) return std::nullopt;
  const auto& window = wait.analysis.window;
  const ThreadWait captured = captured_wait(wait);
  const std::uint32_t tid = wait.analysis.subject.slow.tid;
  const bool is_hang = wait.inputs.is_hang();
  const bool is_await = wait.contribution.blame.is_await;
  const bool is_lock = captured.kind == Awaited::kLock;
  const bool is_for_thread =
      is_lock || is_await || own->awaits == Awaits::kResult || own->awaits == Awaits::kTurn;
  if (captured.follows_fork) return std::nullopt;
  if (is_hang && is_lock && is_reentered(*window, *own))
    return link_back(wait, wait.process, tid, "a lock that it has taken itself, further out", true);

  const IntervalSet waits = long_waits(wait.contribution);
  const std::vector<std::uint32_t> met = wait.trail_in(wait.process);
  for (const StuckThread& stuck :
       is_for_thread ? stuck_threads(*window, waits, healthy_times(wait, wait.process), met)
                     : std::vector<StuckThread>()) {
    const Capture* its = window->thread(stuck.tid).capture_in(waits);
    const bool is_victim = is_same_line(stuck.stack->line(), own->line()) ||
                           (its != nullptr && is_lock && its->wait.lock == captured.lock);
    // AnyIO limits the jobs and not the threads, so its pool can be full while a thread is idle.
    const bool is_full = stuck.pool_size != 0 || (stuck.stack->in_pool && stuck.stack->uses_anyio);
    const bool is_awaited_pool = is_full && !is_lock && (own->awaits_future || is_await) &&
                                 own->uses_anyio == stuck.stack->uses_anyio;
    if (is_victim || !(is_awaited_pool || (is_hang && stuck.suspicion() >= 0.3))) continue;
    if (auto link =
            link_into(wait, wait.process, window, stuck.tid, stuck_name(*window, stuck), true))
      return link;
  }
  if (!is_hang) return std::nullopt;
  if (own->awaits_future && !is_await && (own->in_pool || own->in_event_loop)) {
    const std::vector<StuckThread> all = stuck_threads(*window, waits, {}, {});
    const bool is_pool_full = std::ranges::any_of(all, [&](const StuckThread& one) {
      return one.pool_size != 0 && pool_name(*window, one.tid) == pool_name(*window, tid);
    });
    if (own->in_event_loop)
      return link_back(wait, wait.process, tid,
                       "a future that needs the event loop, which it blocks itself", true);
    if (is_pool_full)
      return link_back(wait, wait.process, tid,
                       "a future that is queued in its own thread pool, which has no free worker",
                       true);
  }
  // Of threads that each wait for a lock of their own, each must have another's.
  if (is_lock && met.size() > 1) {
    const Capture* before = window->thread(met[met.size() - 2]).capture_in(waits);
    if (before != nullptr && before->wait.kind == Awaited::kLock &&
        before->wait.lock != captured.lock)
      return link_back(
          wait, wait.process, met[met.size() - 2],
          "a lock that thread " + window->thread_name(met[met.size() - 2]) + " seems to hold",
          true);
  }
  if (is_lock)
    wait.finding.evidence.emplace_back(
        "no thread here has it in a `with` block, so it may never have been released");
  if (captured.kind != Awaited::kUnknown && !is_lock && wait.awaits() != Awaits::kProcess)
    return std::nullopt;
  if (!is_for_thread && wait.awaits() != Awaits::kProcess) return std::nullopt;
  std::size_t searched = 0;
  for (Recording& other : wait.inputs.processes) {
    if (!wait.can_lead_to(other) || is_distributed(other.info()) || ++searched > 16) continue;
    if (std::optional<Link> link = link_to_process(wait, other, true)) return link;
  }
  for (const StateMark& mark : window->marks) {
    if (mark.name != kOtherProcessName || mark.stack == nullptr || !mark.stack->is_users ||
        wait.awaits() != Awaits::kProcess)
      continue;
    if (recording_of(wait, std::llround(std::clamp(number_arg(mark.args, "pid").value_or(0), 0.0,
                                                   1e9))) != nullptr)
      continue;
    Link link = link_to_unrecorded(wait, mark, waits);
    link.is_inferred = true;
    return link;
  }
  return std::nullopt;
}

void add_stuck_threads(const Wait& wait) {
  constexpr std::size_t kMostTold = 3;
  const Cause cause = wait.contribution.blame.cause;
  if (!wait.inputs.is_hang() &&
      !(is_long(wait) && (cause == Cause::kBlocked || cause == Cause::kQueue)))
    return;
  const auto& window = wait.analysis.window;
  const IntervalSet waits = long_waits(wait.contribution);
  std::size_t told = 0;
  for (const StuckThread& stuck : stuck_threads(*window, waits, healthy_times(wait, wait.process),
                                                wait.trail_in(wait.process))) {
    if (stuck.tid == wait.contribution.blame.tid || !stuck.stack->is_users) continue;
    // The finding has counted the threads that are at its own line.
    if (wait.finding.where && stuck.alike > 1 &&
        line_of(stuck.stack->line()) == *wait.finding.where)
      continue;
    const SpanAnalysis its = analyse_thread(window, stuck.tid, waits);
    if (its.contributions.empty() || ++told > kMostTold) continue;
    wait.finding.evidence.push_back(
        fmt::format("meanwhile, {}: {}", stuck_name(*window, stuck),
                    finding_of(its, its.contributions.front()).summary));
  }
  std::set<const Stack*> awaits{wait.contribution.blame.at};
  for (const auto& [number, task] : window->tasks) {
    const Sample* state =
        wait.contribution.blame.is_await ? task.at(waits.hull().end_ns - 100 * kMsNs) : nullptr;
    if (state == nullptr || state->stack == nullptr || awaits.size() > kMostTold ||
        !awaits.insert(state->stack).second)
      continue;
    wait.finding.evidence.push_back("meanwhile, another task awaits in " +
                                    path_of(*window, state->stack).text());
  }
}

}  // namespace contprof::explain
