// kill -USR2 PID. The handler only sets a flag and rings a bell, so it works whatever the
// thread that it interrupts is doing or holding.
#pragma once

#include <cstdint>

#include "recorder/background.h"

namespace contprof {

// 0 for none. A handler that the program had before still runs, and a warning says so. A signal
// that is given up gets that handler back, unless the program has replaced ours since.
void set_dump_signal(int signal);
// If the program has put the default action back, under which the signal would kill, this takes
// the signal again. If it has a handler of its own there, this says so once.
void check_dump_signal();
void reset_dump_signal_after_fork();

struct DumpSignals {
  int signal;
  std::uint64_t count;
};
// Those that have arrived since the last call.
DumpSignals take_dump_signals();
// Rings when it arrives. It is never destroyed, as a handler may be running at any time.
Bell& dump_signal_bell();

}  // namespace contprof
