#include "recorder/sources/native_stacks/parking.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>

#include "base/background.h"
#include "base/file.h"
#include "base/text.h"
#include "recorder/ring/thread_names.h"
#include "recorder/sources/native_stacks/machine.h"

namespace contprof::native_stacks {
namespace {
namespace parking {

// libc keeps this signal for itself, and so lets no thread block it. Its own handler ignores one
// that was queued or comes from a timer, as ours do.
constexpr int kSignal = 33;
// A thread that may hold a needed lock runs in steps, of which the nth is n times this long.
constexpr long kStepNs = 4'000;
constexpr int kMostSteps = 48;

// As the kernel takes it, since libc's sigaction() refuses that signal.
struct KernelAction {
  void (*handler)(int, siginfo_t*, void*);
  unsigned long flags;
  void (*restorer)();
  std::uint64_t mask;
};

std::atomic<std::uint32_t> keeper{0};  // the thread that has parked the others
std::atomic<std::uint32_t> releases{0};
std::atomic<Ticks> until{0};
std::atomic<Word> needed_lock{0};  // the address of its futex
KernelAction libcs_action{};

void swap_action(int signal, const KernelAction* wanted, KernelAction* old) {
  syscall(SYS_rt_sigaction, signal, wanted, old, sizeof(KernelAction::mask));
}

bool is_needed_lock_held() {
  int state = 0;
  copy_from_process(getpid(), needed_lock.load(), &state, sizeof state);
  return state != 0;
}

// The timer's signal carries the number of the step.
bool park_again_after(int step) {
  sigevent event{};
  event.sigev_notify = SIGEV_THREAD_ID;
  event.sigev_signo = kSignal;
  event.sigev_value.sival_int = step;
  event._sigev_un._tid = static_cast<pid_t>(this_thread_id());
  const itimerspec time{{0, 0}, {0, step * kStepNs}};
  int timer = 0;
  return syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &timer) == 0 &&
         syscall(SYS_timer_settime, timer, 0, &time, nullptr) == 0;
}

void park(int /*signal*/, siginfo_t* info, void* context) {
  const int saved_errno = errno;
  const int steps = info->si_code == SI_TIMER ? info->si_value.sival_int : 0;
  if (steps != 0) syscall(SYS_timer_delete, info->si_timerid);
  const bool may_step = steps < kMostSteps && !was_blocked(*static_cast<ucontext_t*>(context));
  for (std::uint32_t seen = releases.load(); is_parked(this_thread_id()); seen = releases.load()) {
    const Ticks left = until.load() - now();
    if (left <= 0 || (may_step && is_needed_lock_held() && park_again_after(steps + 1))) break;
    wait_for_change(releases, seen, left);
  }
  errno = saved_errno;
}

void send_to(std::uint32_t tid) {
  siginfo_t info{};
  info.si_signo = kSignal;
  info.si_code = SI_QUEUE;
  if (is_parked(tid)) syscall(SYS_rt_tgsigqueueinfo, getpid(), tid, kSignal, &info);
}

using Line = std::array<char, 64>;

// The start of one of a thread's files in /proc.
std::string_view read_start(int task, const char* name, Line& line) {
  const FileDescriptor file(openat(task, name, O_RDONLY | O_CLOEXEC));
  return {line.data(), static_cast<std::size_t>(
                           std::max<ssize_t>(0, read(file.get(), line.data(), line.size())))};
}

bool is_ours(int task) {
  Line line{};
  return read_start(task, "comm", line).starts_with(kOwnThreadPrefix);
}

// The futex of the lock that the thread waits for, or 0. libc's locks are 2 while they are awaited.
Word awaited_lock(int task) {
  Line line{};
  std::string_view call = read_start(task, "syscall", line);
  const bool is_futex = number_in<long>(take_word(call)) == SYS_futex;
  const Word futex = parse_hex(take_word(call));
  const bool waits = parse_hex(take_word(call)) == FUTEX_WAIT_PRIVATE;
  return is_futex && waits && parse_hex(take_word(call)) == 2 ? futex : 0;
}

// `visit` takes a thread's id and its folder in /proc. New threads come last in the list, so those
// that are made meanwhile are found too.
template <typename Visit>
void for_each_thread(Visit visit) {
  const FileDescriptor tasks(open("/proc/self/task", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  alignas(dirent64) std::array<char, 512> entries{};
  for (long size = 0;
       (size = syscall(SYS_getdents64, tasks.get(), entries.data(), entries.size())) > 0;) {
    for (long at = 0; at < size;) {
      const auto* entry = reinterpret_cast<const dirent64*>(&entries[at]);
      const char* name = entry->d_name;
      if (const auto tid = number_in<std::uint32_t>(name); tid != 0)
        visit(tid, FileDescriptor(openat(tasks.get(), name, O_PATH | O_CLOEXEC)).get());
      at += entry->d_reclen;
    }
  }
}

}  // namespace parking
}  // namespace

void park_threads(int signal, Ticks deadline) {
  parking::until.store(deadline);
  if (parking::keeper.exchange(this_thread_id()) != 0) return;
  parking::needed_lock.store(0);
  parking::KernelAction action{};
  parking::swap_action(signal, nullptr, &action);  // for libc's way back from a handler
  action.handler = parking::park;
  action.flags =
      (action.flags & ~(SA_RESETHAND | SA_NODEFER)) | SA_SIGINFO | SA_ONSTACK | SA_RESTART;
  action.mask = ~std::uint64_t{0};
  parking::swap_action(parking::kSignal, &action, &parking::libcs_action);
  parking::send_to(getpid());  // at once, and even if no descriptor is left
  parking::for_each_thread([](std::uint32_t tid, int task) {
    if (!parking::is_ours(task)) parking::send_to(tid);
  });
}

void release_needed_lock() {
  if (parking::keeper.load() != this_thread_id()) return;
  Word lock = 0;
  // Of several, a different one is taken each time, since one may be held for good.
  parking::for_each_thread([&lock, last = parking::needed_lock.load()](std::uint32_t, int task) {
    const Word awaited = parking::is_ours(task) ? parking::awaited_lock(task) : 0;
    if (awaited != 0 && (lock == 0 || lock == last)) lock = awaited;
  });
  parking::needed_lock.store(lock);
  if (lock == 0) return;
  change_and_wake(parking::releases);
  // The lock may be free already, with its one wake-up spent on a thread that was then parked.
  syscall(SYS_futex, lock, FUTEX_WAKE_PRIVATE, INT_MAX, nullptr, nullptr, 0);
}

void unpark_threads() {
  if (parking::keeper.load() != this_thread_id()) return;
  parking::swap_action(parking::kSignal, &parking::libcs_action, nullptr);
  parking::keeper.store(0);
  change_and_wake(parking::releases);
}

bool is_parked(std::uint32_t tid) {
  const std::uint32_t keeper = parking::keeper.load();
  return keeper != 0 && keeper != tid;
}

void forget_parking_after_fork() {
  if (parking::keeper.exchange(0) != 0) {
    parking::swap_action(parking::kSignal, &parking::libcs_action, nullptr);
  }
}

}  // namespace contprof::native_stacks
