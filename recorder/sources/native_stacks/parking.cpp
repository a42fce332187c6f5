#include "recorder/sources/native_stacks/parking.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <charconv>
#include <csignal>
#include <cstring>

#include "base/background.h"
#include "base/file.h"
#include "recorder/ring/thread_names.h"

namespace contprof::native_stacks {
namespace {
namespace parking {

// libc keeps this signal for itself, and so lets no thread block it. Its own handler ignores one
// that was queued, as ours are.
constexpr int kSignal = 33;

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
KernelAction libcs_action{};

void swap_action(int signal, const KernelAction* wanted, KernelAction* old) {
  syscall(SYS_rt_sigaction, signal, wanted, old, sizeof(KernelAction::mask));
}

void park(int /*signal*/, siginfo_t* /*info*/, void* /*context*/) {
  const int saved_errno = errno;
  for (std::uint32_t seen = releases.load(); is_parked(this_thread_id()); seen = releases.load()) {
    const Ticks left = until.load() - now();
    if (left <= 0) break;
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

bool is_ours(int tasks, const char* task) {
  const FileDescriptor folder(openat(tasks, task, O_PATH | O_CLOEXEC));
  const FileDescriptor file(openat(folder.get(), "comm", O_RDONLY | O_CLOEXEC));
  std::array<char, kOwnThreadPrefix.size()> name{};
  return read(file.get(), name.data(), name.size()) > 0 &&
         std::string_view(name.data(), name.size()) == kOwnThreadPrefix;
}

// New threads come last in the list, so those that are made meanwhile are found too.
void send_to_all() {
  const FileDescriptor tasks(open("/proc/self/task", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  alignas(dirent64) std::array<char, 512> entries{};
  for (long size = 0;
       (size = syscall(SYS_getdents64, tasks.get(), entries.data(), entries.size())) > 0;) {
    for (long at = 0; at < size;) {
      const auto* entry = reinterpret_cast<const dirent64*>(&entries[at]);
      const char* name = entry->d_name;
      std::uint32_t tid = 0;
      std::from_chars(name, name + std::strlen(name), tid);
      if (tid != 0 && !is_ours(tasks.get(), name)) send_to(tid);
      at += entry->d_reclen;
    }
  }
}

}  // namespace parking
}  // namespace

void park_threads(int signal, Ticks deadline) {
  parking::until.store(deadline);
  if (parking::keeper.exchange(this_thread_id()) != 0) return;
  parking::KernelAction action{};
  parking::swap_action(signal, nullptr, &action);  // for libc's way back from a handler
  action.handler = parking::park;
  action.flags =
      (action.flags & ~(SA_RESETHAND | SA_NODEFER)) | SA_SIGINFO | SA_ONSTACK | SA_RESTART;
  action.mask = ~std::uint64_t{0};
  parking::swap_action(parking::kSignal, &action, &parking::libcs_action);
  parking::send_to(getpid());  // at once, and even if no descriptor is left
  parking::send_to_all();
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
