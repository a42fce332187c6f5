#include "triggers/dump_signal.h"

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <mutex>
#include <new>

#include "recorder/log.h"
#include "recorder/signal_names.h"

namespace contprof {
namespace {

using Action = struct sigaction;

std::atomic<int> wanted{0};
std::atomic<std::uint64_t> arrived{0};
std::mutex changing_signal;
std::array<Action, NSIG> previous{};
// The program put a handler over ours, which may call ours. Installing ours again on top of
// that would make a loop.
std::array<bool, NSIG> buried{};

bool is_function(const Action& action) {
  return action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN;
}

void on_signal(int signal, siginfo_t* info, void* context) {
  const int saved_errno = errno;
  if (signal == wanted.load()) {
    arrived.fetch_add(1);
    dump_signal_bell().ring();
  }
  errno = saved_errno;
  const Action& next = previous[signal];
  if (!is_function(next)) return;
  (next.sa_flags & SA_SIGINFO) != 0 ? next.sa_sigaction(signal, info, context)
                                    : next.sa_handler(signal);
}

Action current_action(int signal) {
  Action action{};
  sigaction(signal, nullptr, &action);
  return action;
}

bool is_ours(const Action& action) { return action.sa_sigaction == on_signal; }

void install(int signal) {
  dump_signal_bell();  // constructed here, not in the handler
  wanted.store(signal);
  const Action current = current_action(signal);
  if (is_ours(current) || (buried[signal] && is_function(current))) return;
  buried[signal] = false;
  previous[signal] = current;
  Action ours{};
  ours.sa_sigaction = on_signal;
  ours.sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK;
  if (is_function(current)) {
    // Its handler may count on interrupting system calls.
    ours.sa_flags = SA_SIGINFO | (current.sa_flags & (SA_RESTART | SA_ONSTACK));
    ours.sa_mask = current.sa_mask;
    say_once(signal_name(signal) +
             " has a handler already, which will still run on each dump signal and may take it "
             "for a preemption notice; set dump_signal to another signal, or to none");
  }
  sigaction(signal, &ours, nullptr);
}

void uninstall() {
  const int signal = wanted.exchange(0);
  if (signal == 0) return;
  buried[signal] = !is_ours(current_action(signal));
  if (!buried[signal]) sigaction(signal, &previous[signal], nullptr);
}

}  // namespace

void set_dump_signal(int signal) {
  const std::lock_guard lock(changing_signal);
  if (signal != wanted.load()) uninstall();
  if (signal != 0) install(signal);
}

void check_dump_signal() {
  std::unique_lock lock(changing_signal);
  const int signal = wanted.load();
  if (signal == 0 || is_ours(current_action(signal))) return;
  if (current_action(signal).sa_handler == SIG_DFL) return install(signal);
  lock.unlock();
  say_once("the program has taken " + signal_name(signal) +
           " over, so it may no longer give a dump; set dump_signal to another signal");
}

void reset_dump_signal_after_fork() { new (&changing_signal) std::mutex; }

DumpSignals take_dump_signals() { return {wanted.load(), arrived.exchange(0)}; }

Bell& dump_signal_bell() {
  static auto* const bell = new Bell;
  return *bell;
}

}  // namespace contprof
