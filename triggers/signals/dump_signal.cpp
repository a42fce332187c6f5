#include "triggers/signals/dump_signal.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <mutex>
#include <new>

#include "base/log.h"
#include "base/process.h"
#include "triggers/signals/handler_layers.h"

namespace contprof {
namespace {

// LLVM, which Triton and others link, takes SIGUSR2 for a request to end. Its handler puts back
// the action that it once saw for each of a dozen signals, and then raises the signal again.
// That drops the handlers that the program has set since. For faults, what it saw can be its own
// handler for a compilation that is long over, which turns the next fault into an endless loop.

constexpr std::array kFaults{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP};
constexpr unsigned kFlagsOfLlvm = SA_NODEFER | SA_RESETHAND | SA_ONSTACK;

std::array<struct sigaction, kFaults.size()> fault_actions{};

// It is one function for all faults, even for SIGTRAP, and has no flags.
bool has_recovery_handler() {
  const struct sigaction trap = action_of(SIGTRAP);
  return trap.sa_handler != SIG_DFL && trap.sa_handler != SIG_IGN &&
         (trap.sa_flags & (kFlagsOfLlvm | SA_SIGINFO | SA_RESTART)) == 0 &&
         trap.sa_handler == action_of(SIGSEGV).sa_handler;
}

// By its flags, since LLVM is linked into libraries of any name.
bool is_llvms(const struct sigaction& action) {
  return action.sa_handler != SIG_DFL && (action.sa_flags & kFlagsOfLlvm) == kFlagsOfLlvm;
}

// Remembers how faults are handled. Callers take turns.
void note_fault_handlers() {
  if (has_recovery_handler()) return;
  for (std::size_t i = 0; i < kFaults.size(); ++i) {
    const struct sigaction action = action_of(kFaults[i]);
    if (action.sa_handler != fault_actions[i].sa_handler && !is_llvms(action)) {
      fault_actions[i] = action;
    }
  }
}

// Puts that back where LLVM has left its stale handler. It is safe in a signal handler.
void mend_fault_handlers() {
  if (!has_recovery_handler()) return;
  for (std::size_t i = 0; i < kFaults.size(); ++i)
    sigaction(kFaults[i], &fault_actions[i], nullptr);
}

// All of them are told, since any one may be stopped. Further processes hear from those.
constexpr int kMostListeners = 32;

LocalAddress relay_address(std::string_view job) { return LocalAddress::of("signal", job); }

// False if no process of that job is recording. It is safe in a signal handler.
bool relay_signal(const LocalAddress& job, int signal) {
  const RelayedSignal message{signal, getpid(), wall_now_ns()};
  const FileDescriptor socket = new_local_socket();
  bool is_heard = false;
  for (int number = 0; number < kMostListeners; ++number) {
    is_heard |= send_datagram(socket.get(), job.numbered(number),
                              {reinterpret_cast<const char*>(&message), sizeof message});
  }
  return is_heard;
}

struct RelayTargets {
  std::array<LocalAddress, 2> jobs;  // the second may be empty
  bool is_certain;
};

std::atomic<int> wanted{0};
std::atomic<pid_t> recording_pid{0};
std::atomic<const RelayTargets*> relay_targets{nullptr};
// Has Python run its handler for a signal, if it has one.
std::atomic<int (*)(int)> trip_python{nullptr};
std::atomic<std::uint64_t> arrived{0};
std::atomic<const ChainedAction*> being_called{nullptr};
std::mutex changing_signal;
bool has_stood_by = false;  // guarded by that

// False if the process turns out to be in no job.
bool ask_for_dump(int signal) {
  if (recording_pid.load() == getpid()) {
    arrived.fetch_add(1);
    dump_signal_bell().ring();
    return true;
  }
  const RelayTargets& told = *relay_targets.load();
  return std::ranges::any_of(told.jobs,
                             [signal](const LocalAddress& job) {
                               return job.size != 0 && relay_signal(job, signal);
                             }) ||
         told.is_certain;
}

// True if it tried to hand the signal to the action before it, by putting that back and raising
// the signal, as faulthandler does. The signal is blocked, so that can be undone.
bool call_and_keep_in_front(const ChainedAction& next, int signal, siginfo_t* info, void* context) {
  const struct sigaction before = action_of(signal);
  next.call(signal, info, context);
  if (action_of(signal).sa_handler == before.sa_handler) return false;
  sigaction(signal, &before, nullptr);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  const timespec no_wait{};
  return sigtimedwait(&only, nullptr, &no_wait) == signal;
}

// Runs the handlers that the signal would have reached, and leaves out what would kill.
void pass_on(const ChainedAction& first, int signal, siginfo_t* info, void* context) {
  for (const ChainedAction* next = &first; next != nullptr; next = next->earlier) {
    if (!is_llvms(next->action) && !call_and_keep_in_front(*next, signal, info, context)) return;
  }
  // What they went in front of is older than we are.
  if (const auto trip = trip_python.load()) trip(signal);
}

void on_signal(int signal, siginfo_t* info, void* context, const ChainedAction& next) {
  const int saved_errno = errno;
  // A handler of the program's between two layers may pass it on, and it counts only once.
  const ChainedAction* outer = being_called.exchange(&next);
  const bool is_new = signal == wanted.load() && (outer == nullptr || outer == &next);
  // LLVM may have gone in front of us a moment ago, and have run.
  if (is_self_raised(info)) mend_fault_handlers();
  // A JVM suspends its own threads with SIGUSR2, and its handler wants their registers.
  const bool is_a_librarys = is_self_raised(info) && next.is_function() &&
                             (next.action.sa_flags & SA_SIGINFO) != 0 && !is_llvms(next.action);
  if (is_new && !is_a_librarys && ask_for_dump(signal)) {
    pass_on(next, signal, info, context);
  } else if (is_new && next.is_default() && under_front_layer(signal) == &next) {
    die_by_default(signal, info);
  } else {
    being_called.store(nullptr);  // that handler may sleep until its next signal
    next.call(signal, info, context);
  }
  being_called.store(nullptr);
  errno = saved_errno;
}

void install(int signal) {
  note_fault_handlers();
  go_in_front(signal, on_signal, SA_RESETHAND | SA_NODEFER);
  if (recording_pid.load() != getpid()) return;
  const ChainedAction* next = under_front_layer(signal);
  if (action_of(signal).sa_handler == SIG_IGN) {
    say_once(signal_name(signal) +
             " is ignored here, so it gives no dump; set dump_signal to another signal");
  } else if (next != nullptr && next->is_function() && !is_llvms(next->action)) {
    say_once(signal_name(signal) +
             " has a handler already, which will still run on each dump signal and may take it "
             "for a preemption notice; set dump_signal to another signal, or to none");
  }
}

// Needs `changing_signal`.
void use_signal(int signal, const RelayTargets& told) {
  // Two, so that a handler can be reading the one before.
  static std::array<RelayTargets, 2> targets;
  dump_signal_bell();  // constructed here, not in the handler
  trip_python.store(reinterpret_cast<int (*)(int)>(dlsym(RTLD_DEFAULT, "PyErr_SetInterruptEx")));
  relay_targets.store(&(targets[relay_targets.load() == targets.data() ? 1 : 0] = told));
  const int old = wanted.exchange(signal);
  if (old != 0 && old != signal) step_back(old);
  if (signal != 0) install(signal);
}

}  // namespace

void set_dump_signal(int signal, const std::string& job) {
  const std::lock_guard lock(changing_signal);
  recording_pid.store(getpid());
  use_signal(signal, {{relay_address(job)}, true});
}

void stand_by_for_dump_signal(int signal, const std::string& job) {
  const std::lock_guard lock(changing_signal);
  has_stood_by = true;
  if (recording_pid.load() != 0) return;
  if (!job.empty()) return use_signal(signal, {{relay_address(job)}, true});
  use_signal(signal,
             {{relay_address(job_named_after(getpid())), relay_address(job_named_after(getppid()))},
              false});
}

void give_up_dump_signal() {
  const std::lock_guard lock(changing_signal);
  recording_pid.store(0);
  use_signal(has_stood_by ? wanted.load() : 0, {relay_targets.load()->jobs, false});
}

void check_dump_signal() {
  const std::lock_guard lock(changing_signal);
  if (const int signal = wanted.load()) install(signal);
}

void reset_dump_signal_after_fork() {
  new (&changing_signal) std::mutex;
  arrived.store(0);
  being_called.store(nullptr);
}

DumpSignals take_dump_signals() { return {wanted.load(), arrived.exchange(0)}; }

Bell& dump_signal_bell() {
  static auto* const bell = new Bell;
  return *bell;
}

RelayListener::RelayListener(std::string_view job) {
  const LocalAddress address = relay_address(job);
  for (int number = 0; number < kMostListeners && !socket_.take(address.numbered(number));)
    ++number;
}

std::optional<RelayedSignal> RelayListener::take() const {
  constexpr int kMostAtOnce = 1024;
  std::optional<RelayedSignal> latest;
  for (int count = 0; count < kMostAtOnce; ++count) {
    const std::optional<LocalSocket::Datagram> datagram = socket_.receive();
    if (!datagram) break;
    latest = value_in<RelayedSignal>(datagram->bytes);
  }
  return latest;
}

}  // namespace contprof
