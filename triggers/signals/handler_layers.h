// These put our handler in front of whatever the program has for a signal, again and again.
//
// A handler that the program puts over ours may call ours, or put it back later. If ours then
// led to that handler they would loop. So each time that we go in front of another action, it is
// with another function, which stays tied to that action for good.
#pragma once

#include <csignal>

namespace contprof {

struct ChainedAction {
  struct sigaction action;
  bool is_pythons;               // signal.signal()'s or faulthandler's
  const ChainedAction* earlier;  // what we were in front of before this, if anything

  bool is_default() const { return action.sa_handler == SIG_DFL; }
  bool is_function() const { return !is_default() && action.sa_handler != SIG_IGN; }
  // It always goes on to kill, but for a signal that was given to faulthandler.register().
  bool is_faulthandler() const { return is_pythons && (action.sa_flags & SA_NODEFER) != 0; }
  // Does nothing unless it is a function.
  void call(int signal, siginfo_t* info, void* context) const;
};

using LayerHandler = void (*)(int signal, siginfo_t* info, void* context,
                              const ChainedAction& next);

// Does nothing if ours is in front. Nor if the signal is ignored, since children inherit that and
// no handler. Ours takes on the flags of the one underneath, but for `dropped_flags`. For each
// signal, callers take turns and pass one handler.
void go_in_front(int signal, LayerHandler handler, unsigned dropped_flags = 0);
struct sigaction action_of(int signal);
// What is under our front layer, or null if the signal's action is the program's.
const ChainedAction* under_front_layer(int signal);
// Gives the signal back, unless the program has gone in front since.
void step_back(int signal);

// These are for a handler.
// Whether the process raised it in one of its own threads.
bool is_self_raised(const siginfo_t* info);
// The signal is blocked until the handler returns. It then arrives with the registers and the
// details that it first had, so a core file is as it would have been.
void die_by_default(int signal, siginfo_t* info);

}  // namespace contprof
