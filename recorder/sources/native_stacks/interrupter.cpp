#include "recorder/sources/native_stacks/interrupter.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstring>

#include "recorder/ring/thread_names.h"

namespace contprof::native_stacks {
namespace {

constexpr int kSignal = SIGURG;

// The asker moves `turn` from kIdle to a thread's id, and back if it loses patience. That
// thread's handler moves it from its id to kCopying and on to kCopied. So a late handler finds
// nothing to do, and one that is held up while copying keeps the buffer until it is done.
constexpr std::int64_t kIdle = 0;
constexpr std::int64_t kCopying = -1;
constexpr std::int64_t kCopied = -2;

// Never freed, since a handler may run at any later time.
struct CopyBuffer {
  std::atomic<std::int64_t> turn{kIdle};
  pid_t pid = 0;
  Registers registers{};
  Word stack_at = 0;
  std::size_t stack_size = 0;
  std::array<char, 256 << 10> stack{};
};
constinit CopyBuffer copy_buffer;

// The program's handler is in one of the two, so that a signal never sees half of a change.
std::atomic<void (*)(int)> programs_plain_handler{nullptr};
std::atomic<void (*)(int, siginfo_t*, void*)> programs_handler{nullptr};
struct sigaction programs_action {};

void copy_own_thread(const ucontext_t& context) {
  std::int64_t expected = this_thread_id();
  if (!copy_buffer.turn.compare_exchange_strong(expected, kCopying)) return;
  copy_buffer.registers = registers_of(context);
  copy_buffer.stack_at = copy_buffer.registers[kStackPointer].value_or(0) - kRedZone;
  // Through the kernel, which stops where the stack does.
  copy_buffer.stack_size = copy_from_process(getpid(), copy_buffer.stack_at,
                                             copy_buffer.stack.data(), copy_buffer.stack.size());
  copy_buffer.turn.store(kCopied);
}

void on_stack_signal(int number, siginfo_t* info, void* context) {
  if (info == nullptr) return;
  if (info->si_code == SI_QUEUE && info->si_value.sival_ptr == &copy_buffer) {
    const int saved = errno;
    copy_own_thread(*static_cast<const ucontext_t*>(context));
    errno = saved;
    return;
  }
  // A handler that was installed during an earlier capture may pass the signal back to this one.
  constexpr int kPassedOn = 0x636f6e74;
  if (std::exchange(info->si_errno, kPassedOn) == kPassedOn) return;
  if (const auto handler = programs_handler.load()) return handler(number, info, context);
  if (const auto handler = programs_plain_handler.load()) handler(number);
}

bool has_handler(const struct sigaction& action) {
  return action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN;
}

bool send_stack_signal(std::uint32_t tid) {
  siginfo_t info{};
  info.si_signo = kSignal;
  info.si_code = SI_QUEUE;
  info.si_pid = getpid();
  info.si_uid = getuid();
  info.si_value.sival_ptr = &copy_buffer;
  return syscall(SYS_rt_tgsigqueueinfo, getpid(), tid, kSignal, &info) == 0;
}

}  // namespace

std::optional<Word> StackCopy::read(Word address) const {
  Word value = 0;
  if (stack.size() < sizeof value || address - stack_at > stack.size() - sizeof value)
    return std::nullopt;
  std::memcpy(&value, &stack[address - stack_at], sizeof value);
  return value;
}

Interrupter::Interrupter() {
  // A fork may have left behind the thread that was copying.
  if (std::exchange(copy_buffer.pid, getpid()) != getpid()) copy_buffer.turn.store(kIdle);
  struct sigaction action {};
  sigaction(kSignal, nullptr, &action);
  if (action.sa_sigaction == on_stack_signal) return;
  programs_action = action;
  const bool takes_info = (action.sa_flags & SA_SIGINFO) != 0;
  programs_handler.store(has_handler(action) && takes_info ? action.sa_sigaction : nullptr);
  programs_plain_handler.store(has_handler(action) && !takes_info ? action.sa_handler : nullptr);
  action.sa_sigaction = on_stack_signal;
  action.sa_flags = (action.sa_flags & SA_ONSTACK) | SA_SIGINFO | SA_RESTART;
  sigaction(kSignal, &action, nullptr);
}

Interrupter::~Interrupter() {
  // The program's handler must not get a signal of ours, so ours stays until the next capture.
  if (left_one_pending_ && has_handler(programs_action)) return;
  struct sigaction action {};
  sigaction(kSignal, nullptr, &action);
  if (action.sa_sigaction == on_stack_signal) sigaction(kSignal, &programs_action, nullptr);
}

std::optional<StackCopy> Interrupter::copy(const ThreadStatus& thread, Ticks deadline) {
  if ((thread.blocked_signals >> (kSignal - 1) & 1) != 0 || copy_buffer.turn.load() == kCopying)
    return std::nullopt;
  copy_buffer.turn.store(thread.tid);
  const bool sent = send_stack_signal(thread.tid);
  while (sent && copy_buffer.turn.load() != kCopied && now() < deadline) usleep(100);
  std::int64_t turn = thread.tid;
  if (copy_buffer.turn.compare_exchange_strong(turn, kIdle)) left_one_pending_ |= sent;
  if (turn != kCopied) return std::nullopt;
  return StackCopy{copy_buffer.registers, copy_buffer.stack_at,
                   std::span(copy_buffer.stack).first(copy_buffer.stack_size)};
}

}  // namespace contprof::native_stacks
