#include "triggers/signals/fatal_signals.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <mutex>
#include <new>

#include "base/background.h"
#include "base/process.h"
#include "recorder/sources/native_stacks/parking.h"
#include "triggers/signals/dump_signal.h"
#include "triggers/signals/handler_layers.h"

namespace contprof {
namespace {

constexpr std::array kCrashSignals{SIGSEGV, SIGABRT, SIGBUS, SIGILL, SIGFPE};
// The interrupted thread may hold a lock that ours need, such as one of malloc's.
constexpr Ticks kTimeToBeHeard = 2 * kTicksPerSecond;
constexpr Ticks kTimeForDump = 10 * kTicksPerSecond;
constexpr Ticks kBetweenLockChecks = ticks_from_ms(100);
constexpr Ticks kTimeToDie = kTicksPerSecond;
constexpr Ticks kLongestDying = kTimeToBeHeard + 2 * kTimeForDump;

struct FatalState {
  std::mutex mutex;  // never taken in a handler
  std::atomic<pid_t> pid{0};
  std::atomic<bool> crashes{false};
  std::atomic<bool> sigterm{false};
  std::atomic<ControlBlock*> control_block{nullptr};
  std::atomic<int> using_ring{0};  // handlers that are at the control block or the path
  std::array<char, PATH_MAX> ring_path{};

  // One handler at a time has a request: from its claim of `busy` until it stops waiting.
  std::atomic<bool> busy{false};
  Published<FatalSignal> cause{};
  std::atomic<bool> will_die{false};
  std::atomic<std::uint64_t> asked{0};
  std::atomic<std::uint64_t> heard{0};
  std::atomic<std::uint64_t> answered{0};
  std::atomic<std::uint32_t> news{0};
  std::atomic<bool> has_dump{false};
  std::atomic<bool> has_taken_chance{false};
  std::atomic<Ticks> crash_handled_at{-kNever};
  std::atomic<Ticks> dying_until{0};
};
constinit FatalState fatal_state;

template <typename Condition>
bool sleep_until_true(Ticks patience, Condition condition) {
  for (const Ticks deadline = now() + patience; !condition();) {
    if (now() > deadline) return false;
    const timespec pause{0, 1'000'000};
    nanosleep(&pause, nullptr);
  }
  return true;
}

// In long sleeps, so that its stack can be read meanwhile.
void wait_for_answer(std::uint64_t ticket, Ticks patience) {
  for (const Ticks deadline = now() + patience;;) {
    const std::uint32_t seen = fatal_state.news.load();
    const Ticks left = deadline - now();
    if (left <= 0 || fatal_state.answered.load() >= ticket ||
        fatal_state.control_block.load() == nullptr)
      return;
    wait_for_change(fatal_state.news, seen, std::min(left, kBetweenLockChecks));
    if (fatal_state.news.load() == seen) native_stacks::release_needed_lock();
  }
}

template <typename Use>
void with_ring(Use use) {
  fatal_state.using_ring.fetch_add(1);
  if (ControlBlock* control_block = fatal_state.control_block.load()) use(*control_block);
  fatal_state.using_ring.fetch_sub(1);
}

void note_in_ring(const FatalSignal& cause) {
  with_ring([&cause](ControlBlock& control_block) { control_block.fatal.try_store(cause); });
}

void note_signal_detail(int signal, const siginfo_t* info) {
  SignalDetail detail{signal, 0, 0};
  if (info != nullptr && info->si_code <= 0) detail.sender = info->si_pid;
  if (info != nullptr && info->si_code > 0)
    detail.address = reinterpret_cast<std::uintptr_t>(info->si_addr);
  with_ring(
      [&detail](ControlBlock& control_block) { control_block.signal_detail.try_store(detail); });
}

// The note is for a process that has changed its user, and so cannot remove the file.
void give_up_ring() {
  note_in_ring({kEndedCleanly, this_thread_id(), now()});
  with_ring([](ControlBlock& /*control_block*/) { unlink(fatal_state.ring_path.data()); });
}

// An anonymous ring goes with its process, so a note in it is of no use.
bool is_only_chance() {
  return fatal_state.ring_path[0] == '\0' && !fatal_state.has_taken_chance.exchange(true);
}

// True if nothing more is to be had from the ring. With `parks`, the other threads stay parked.
bool request_dump_and_wait(const FatalSignal& cause, bool will_die, bool parks) {
  if (!sleep_until_true(kTimeForDump, [] { return !fatal_state.busy.exchange(true); }))
    return false;
  if (parks) native_stacks::park_threads(cause.signal, now() + kLongestDying);
  // One crash can come through several of our layers, or strike several threads.
  const bool is_crash = cause.signal != SIGTERM;
  if (!is_crash || now() - fatal_state.crash_handled_at.load() > 5 * kTimeToDie) {
    fatal_state.cause.try_store(cause);
    fatal_state.will_die.store(will_die);
    fatal_state.has_dump.store(false);
    const std::uint64_t ticket = fatal_state.asked.fetch_add(1) + 1;
    dump_signal_bell().ring();
    wait_for_answer(ticket, kTimeToBeHeard);
    if (fatal_state.heard.load() >= ticket) wait_for_answer(ticket, kTimeForDump);
    if (is_crash) fatal_state.crash_handled_at.store(now());
  }
  const bool has_dump = fatal_state.has_dump.load();
  fatal_state.busy.store(false);
  return has_dump;
}

// The program's handler may end the process in a way that we do not see, and that is no kill.
void call_sigterm_handler(const ChainedAction& next, bool is_saved, siginfo_t* info,
                          void* context) {
  std::optional<FatalSignal> before;
  if (is_saved)
    with_ring([&](ControlBlock& control_block) { before = control_block.fatal.try_load(); });
  const bool may_note = is_saved && before.value_or(FatalSignal{}).signal == 0;
  if (may_note) note_in_ring({kEndedCleanly, this_thread_id(), now()});
  next.call(SIGTERM, info, context);
  if (may_note) note_in_ring({});
}

void on_fatal_signal(int signal, siginfo_t* info, void* context, const ChainedAction& next) {
  const int saved_errno = errno;
  const bool is_crash = signal != SIGTERM;
  // A handler over ours calls the one before it, where it would have ignored the default.
  if (!is_crash && next.is_default() && under_front_layer(signal) != &next) return;
  // A container's first process does not get SIGTERM unless it has a handler.
  const bool will_die = next.is_default() && (is_crash || getpid() != 1);
  const bool is_doomed = will_die || (is_crash && next.is_faulthandler());
  // A JVM and its like take faults in their stride, so under those a fault is only noted.
  const bool is_final = is_doomed || signal == SIGABRT;
  const bool is_watched = fatal_state.pid.load() == getpid() &&
                          (is_crash ? fatal_state.crashes : fatal_state.sigterm).load();
  const FatalSignal cause{signal, this_thread_id(), now()};
  const bool is_ending = is_watched && is_final;

  if (is_watched && (is_crash || will_die)) {
    note_in_ring(cause);
    note_signal_detail(signal, info);
  }
  if (is_ending) fatal_state.dying_until.store(now() + kLongestDying);
  const bool is_saved = is_watched && (is_final || !is_crash || is_only_chance()) &&
                        request_dump_and_wait(cause, will_die, /*parks=*/is_crash || will_die);
  if (is_ending) {
    if (is_saved && is_doomed) give_up_ring();
    fatal_state.dying_until.store(now() + kTimeToDie);
  }
  // Any other handler may let the process live, and need never return.
  if (!is_doomed) native_stacks::unpark_threads();

  errno = saved_errno;
  if (will_die) return die_by_default(signal, info);
  if (!is_crash) return call_sigterm_handler(next, is_saved, info, context);
  next.call(signal, info, context);
  struct sigaction after {};
  if (is_watched && sigaction(signal, nullptr, &after) == 0 && after.sa_handler != SIG_DFL) {
    note_in_ring({});  // it seems to have been dealt with
    fatal_state.dying_until.store(0);
    native_stacks::unpark_threads();
  }
}

}  // namespace

void watch_fatal_signals(const FatalSettings& settings, bool keep_handlers) {
  dump_signal_bell();  // constructed here, not in the handler
  const std::lock_guard lock(fatal_state.mutex);
  fatal_state.control_block.store(nullptr);
  sleep_until_true(kTimeToDie, [] { return fatal_state.using_ring.load() == 0; });
  fatal_state.ring_path[settings.ring_path.copy(fatal_state.ring_path.data(), PATH_MAX - 1)] = '\0';
  fatal_state.control_block.store(settings.control_block);
  change_and_wake(fatal_state.news);
  fatal_state.pid.store(getpid());
  fatal_state.crashes.store(settings.crashes);
  fatal_state.sigterm.store(settings.sigterm);
  const auto set = [keep_handlers](int signal, bool wanted) {
    if (wanted) go_in_front(signal, on_fatal_signal);
    if (!wanted && !keep_handlers) step_back(signal);
  };
  for (const int signal : kCrashSignals) set(signal, settings.crashes);
  set(SIGTERM, settings.sigterm);
}

void rearm_fatal_signals() {
  const std::lock_guard lock(fatal_state.mutex);
  // A dying handler has just put the default back.
  if (now() < fatal_state.dying_until.load()) return;
  if (fatal_state.crashes.load()) go_in_front(SIGABRT, on_fatal_signal);
  if (fatal_state.sigterm.load()) go_in_front(SIGTERM, on_fatal_signal);
}

void rearm_fault_signals() {
  const std::lock_guard lock(fatal_state.mutex);
  for (const int signal : kCrashSignals) {
    if (fatal_state.crashes.load()) go_in_front(signal, on_fatal_signal);
  }
}

void take_stranded_sigterm() {
  sigset_t signals;
  sigpending(&signals);
  if (!fatal_state.sigterm.load() || sigismember(&signals, SIGTERM) != 1 ||
      !main_thread_is_deaf_to(SIGTERM))
    return;
  // The program's handler may use its descriptors.
  with_programs_files([&signals] {
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  });
}

void forget_fatal_signals_after_fork() {
  new (&fatal_state) FatalState;
  native_stacks::forget_parking_after_fork();
}

void wait_while_dying() {
  sleep_until_true(kNever, [] { return now() >= fatal_state.dying_until.load(); });
}

std::optional<FatalDumpRequest> take_fatal_dump_request() {
  const std::uint64_t ticket = fatal_state.asked.load();
  if (fatal_state.heard.exchange(ticket) == ticket) return std::nullopt;
  return FatalDumpRequest{ticket, fatal_state.cause.try_load().value_or(FatalSignal{}),
                          fatal_state.will_die.load()};
}

void answer_fatal_dump_request(std::uint64_t ticket, bool has_dump) {
  fatal_state.has_dump.store(has_dump && ticket == fatal_state.asked.load());
  fatal_state.answered.store(ticket);
  change_and_wake(fatal_state.news);
}

}  // namespace contprof
