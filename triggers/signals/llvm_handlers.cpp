#include "triggers/signals/llvm_handlers.h"

#include <array>

namespace contprof {
namespace {

constexpr std::array kFaults{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP};
constexpr unsigned kFlagsOfLlvm = SA_NODEFER | SA_RESETHAND | SA_ONSTACK;

std::array<struct sigaction, kFaults.size()> fault_actions{};

struct sigaction action_of(int signal) {
  struct sigaction action {};
  sigaction(signal, nullptr, &action);
  return action;
}

// It is one function for all faults, even for SIGTRAP, and has no flags.
bool has_recovery_handler() {
  const struct sigaction trap = action_of(SIGTRAP);
  return trap.sa_handler != SIG_DFL && trap.sa_handler != SIG_IGN &&
         (trap.sa_flags & (kFlagsOfLlvm | SA_SIGINFO | SA_RESTART)) == 0 &&
         trap.sa_handler == action_of(SIGSEGV).sa_handler;
}

}  // namespace

bool is_llvms(const struct sigaction& action) {
  return action.sa_handler != SIG_DFL && (action.sa_flags & kFlagsOfLlvm) == kFlagsOfLlvm;
}

void note_fault_handlers() {
  if (has_recovery_handler()) return;
  for (std::size_t i = 0; i < kFaults.size(); ++i) {
    const struct sigaction action = action_of(kFaults[i]);
    if (action.sa_handler != fault_actions[i].sa_handler && !is_llvms(action)) {
      fault_actions[i] = action;
    }
  }
}

void mend_fault_handlers() {
  if (!has_recovery_handler()) return;
  for (std::size_t i = 0; i < kFaults.size(); ++i)
    sigaction(kFaults[i], &fault_actions[i], nullptr);
}

}  // namespace contprof
