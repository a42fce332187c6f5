#include "recorder/sources/python/lock_holders.h"

#include <unistd.h>

#include <algorithm>

#include "base/own_cpu.h"
#include "base/process.h"
#include "recorder/event_names.h"
#include "recorder/ring/span.h"
#include "recorder/ring/thread_names.h"
#include "recorder/sources/native_stacks/wait_targets.h"
#include "recorder/sources/python/frame_inspector.h"

namespace contprof {
namespace {

struct ThreadsAtFork {
  PythonThread forker;
  std::vector<InspectedThread> others;
  std::map<std::uint32_t, std::string> names;
};

// The first is of this process's last fork, and the second of the one that made this process. A
// reader takes the first out while it uses it, so that there is no lock for a fork to catch held.
std::atomic<ThreadsAtFork*> last_fork{nullptr};
const ThreadsAtFork* own_fork = nullptr;

struct Holder {
  const InspectedThread* thread = nullptr;
  std::string function;
};

// Another thread comes before the waiter itself, since a semaphore can have both as holders.
Holder holder_for(const InspectedThread& waiter, std::span<const InspectedThread> threads) {
  Holder found;
  for (const InspectedThread& other : threads) {
    const auto guard =
        std::ranges::find_first_of(other.holds, waiter.awaits, {}, &InspectedThread::Guard::object);
    const bool owns = std::ranges::count(waiter.lock_words, other.thread.pthread) != 0;
    if (guard == other.holds.end() && !owns) continue;
    found = {&other, guard != other.holds.end() ? guard->function : ""};
    if (&other != &waiter) break;
  }
  return found;
}

void record_thread_at_fork(const ThreadsAtFork& fork, const InspectedThread& thread,
                           std::uint32_t waiter, bool holds_lock) {
  const auto name = fork.names.find(thread.thread.tid);
  ArgsBuilder args;
  args.add("thread", name != fork.names.end() ? name->second : std::to_string(thread.thread.tid));
  args.add("waiter", std::int64_t{waiter}).add("holds_lock", std::int64_t{holds_lock});
  record_mark_with_stack(kThreadAtForkName, args.bytes(), thread.stack);
}

void blame_fork(const ThreadsAtFork& fork, const InspectedThread& waiter, std::uint32_t tid,
                std::uint32_t mutex_owner, ThreadWait& wait) {
  constexpr std::size_t kMostSuspects = 3;
  wait.follows_fork = true;
  Holder holder = holder_for(waiter, fork.others);
  for (const InspectedThread& other : fork.others) {
    if (other.thread.tid == mutex_owner) holder.thread = &other;
  }
  if (holder.thread != nullptr) {
    wait.kind = ThreadWait::Kind::kLock;
    wait.held_in = holder.function;
    return record_thread_at_fork(fork, *holder.thread, tid, /*holds_lock=*/true);
  }
  std::size_t suspects = 0;
  for (const InspectedThread& other : fork.others) {
    if (!other.awaits_notice && ++suspects <= kMostSuspects)
      record_thread_at_fork(fork, other, tid, /*holds_lock=*/false);
  }
}

void describe_futex_wait(const InspectedThread& waiter, std::span<const InspectedThread> threads,
                         ThreadWait& wait) {
  const auto joined = std::ranges::find(threads, waiter.joins, &InspectedThread::own_object);
  const Holder holder = holder_for(waiter, threads);
  if (!waiter.awaits.empty()) wait.lock = static_cast<std::int64_t>(waiter.awaits.front());
  if (waiter.joins != 0 && joined != threads.end()) {
    wait.kind = ThreadWait::Kind::kThread;
    wait.holder = joined->thread.tid;
  } else if (holder.thread != nullptr) {
    wait.kind = ThreadWait::Kind::kLock;
    wait.holder = holder.thread->thread.tid;
    wait.held_in = holder.function;
  } else if (!waiter.awaits.empty() && !waiter.awaits_notice) {
    wait.kind = ThreadWait::Kind::kLock;
  }
}

// Python's locks have no timeout unless one is given, but the wait for the GIL always has.
bool may_wait_for_good(const std::optional<native_stacks::Blocked>& call) {
  return native_stacks::futex_of(call) != 0 && call->args[3] == 0;
}

void inspect_own_threads(InterpreterReader& reader, native_stacks::CapturedStacks& capture) {
  FrameInspector inspector(reader);
  const native_stacks::TargetProcess process(0);
  const Gil gil = reader.gil();
  std::vector<InspectedThread> threads;
  std::vector<native_stacks::CapturedThread*> captured;
  for (const PythonThread& thread : reader.threads().value_or(std::vector<PythonThread>())) {
    const auto same =
        std::ranges::find(capture.threads, thread.tid, &native_stacks::CapturedThread::tid);
    if (same == capture.threads.end()) continue;
    const Address futex = native_stacks::futex_of(same->blocked);
    threads.push_back(inspector.inspect(thread, gil.contains(futex) ? 0 : futex));
    captured.push_back(&*same);
    if (const auto handled = inspector.handled_by(thread)) {
      ArgsBuilder args;
      record_mark_with_stack(kHandledExceptionName, args.add("type", handled->type).bytes(),
                             handled->traceback, thread.tid);
    }
  }
  // A wait for a future or an event is in order while any thread is left to end it.
  const bool none_can_notify = std::ranges::all_of(threads, &InspectedThread::awaits_notice);
  for (std::size_t i = 0; i < threads.size(); ++i) {
    auto& [tid, task, flags, args, time, addresses, call, wait] = *captured[i];
    if (native_stacks::futex_of(call) == 0 || wait.holder != 0) continue;
    describe_futex_wait(threads[i], threads, wait);
    if (own_fork != nullptr && wait.holder == 0 && (!threads[i].awaits_notice || none_can_notify) &&
        may_wait_for_good(call)) {
      blame_fork(*own_fork, threads[i], tid, native_stacks::mutex_owner(process, call), wait);
    }
  }
}

// A forked child has no ring until its first event, but it goes on in a copy of the forking thread.
void inspect_child(const InterpreterReader& reader, const ThreadsAtFork& fork,
                   native_stacks::OtherProcess& child) {
  const std::unique_ptr<InterpreterReader> its_reader = reader.for_fork(child.pid);
  const InspectedThread thread =
      FrameInspector(*its_reader).inspect(fork.forker, native_stacks::futex_of(child.blocked));
  child.python = thread.stack;
  if (!may_wait_for_good(child.blocked) || thread.awaits_notice || child.wait.writes) return;
  describe_futex_wait(thread, {&thread, 1}, child.wait);
  if (child.wait.holder != 0) {
    child.wait.holder = child.pid;
  } else {
    const native_stacks::TargetProcess process(child.pid);
    blame_fork(fork, thread, child.pid, native_stacks::mutex_owner(process, child.blocked),
               child.wait);
  }
}

}  // namespace

void inspect_interpreter(InterpreterReader& reader, native_stacks::CapturedStacks& capture) {
  inspect_own_threads(reader, capture);
  std::unique_ptr<ThreadsAtFork> fork(last_fork.exchange(nullptr));
  if (fork == nullptr) return;
  for (native_stacks::OtherProcess& other : capture.others) {
    if (other.status.is_fork && other.status.parent == getpid() && other.status.state != 'Z')
      inspect_child(reader, *fork, other);
  }
  ThreadsAtFork* none = nullptr;
  if (last_fork.compare_exchange_strong(none, fork.get())) static_cast<void>(fork.release());
}

void note_threads_before_fork(InterpreterReader* reader) {
  delete last_fork.exchange(nullptr);  // the note of an earlier fork would be wrong for this one
  if (reader == nullptr) return;
  // On a busy machine the wall clock could use up the limit before any thread is seen.
  constexpr std::int64_t kMostCpuNs = 5'000'000;
  const auto cpu_ns = [tid = this_thread_id()] { return cpu_ns_of(tid).value_or(0); };
  const std::int64_t deadline = cpu_ns() + kMostCpuNs;
  auto fork = std::make_unique<ThreadsAtFork>();
  FrameInspector inspector(*reader);
  for (const PythonThread& thread : reader->threads().value_or(std::vector<PythonThread>())) {
    if (thread.pthread == pthread_self()) {
      fork->forker = thread;
    } else if (cpu_ns() < deadline) {
      fork->others.push_back(inspector.inspect(thread, 0));
    }
  }
  if (const Ring* ring = current_ring(); ring != nullptr && !fork->others.empty())
    fork->names = read_thread_names(ring->view());
  delete last_fork.exchange(fork.release());
}

void adopt_threads_after_fork() { own_fork = last_fork.exchange(nullptr); }

}  // namespace contprof
