#include "triggers/dump_signal.h"

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>

#include "recorder/log.h"
#include "recorder/signal_names.h"

namespace contprof {
namespace {

using Action = struct sigaction;

std::atomic<int> wanted{0};
std::atomic<int> arrived{0};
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
    arrived.store(signal);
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
  arrived.store(0);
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
  if (signal != wanted.load()) uninstall();
  if (signal != 0) install(signal);
}

void check_dump_signal() {
  const int signal = wanted.load();
  if (signal == 0 || is_ours(current_action(signal))) return;
  say_once("the program has taken " + signal_name(signal) +
           " over, so it may no longer give a dump; set dump_signal to another signal");
}

int take_dump_signal() { return arrived.exchange(0); }

Bell& dump_signal_bell() {
  static auto* const bell = new Bell;
  return *bell;
}

}  // namespace contprof
