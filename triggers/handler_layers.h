// Puts our handler in front of whatever the program has for a signal, again and again.
//
// A handler that the program puts over ours may call ours, or put it back later. If ours then
// led to that handler they would loop. So each time that we go in front of another action, it is
// with another function, which stays tied to that action for good.
#pragma once

#include <csignal>

namespace contprof {

struct Underneath {
  struct sigaction action;
  bool is_faulthandler;  // Python's, which always goes on to kill

  bool is_default() const { return action.sa_handler == SIG_DFL; }
  // Whether the layer over this is the signal's action now.
  bool is_in_front(int signal) const;
  void call(int signal, siginfo_t* info, void* context) const;
};

using LayerHandler = void (*)(int signal, siginfo_t* info, void* context, const Underneath& next);

// Does nothing if ours is in front, or the signal is ignored. Callers take turns, and all pass the
// same handler.
void go_in_front(int signal, LayerHandler handler);
// Gives the signal back, unless the program has gone in front since.
void step_back(int signal);

}  // namespace contprof
