// kill -USR2 PID. The handler only sets a flag and rings a bell, so it works whatever the
// thread that it interrupts is doing or holding.
#pragma once

#include "recorder/background.h"

namespace contprof {

// 0 for none. A handler that the program had before still runs, and a warning says so. A signal
// that is given up gets that handler back, unless the program has replaced ours since.
void set_dump_signal(int signal);
// Says so, once, if the program has replaced ours.
void check_dump_signal();

// The signal's number if it has arrived since the last call, else 0.
int take_dump_signal();
// Rings when it arrives. It is never destroyed, as a handler may be running at any time.
Bell& dump_signal_bell();

}  // namespace contprof
