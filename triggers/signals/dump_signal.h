// The dump signal, as in `kill -USR2 PID`, asks for a dump. The handler only sets a flag and rings
// a bell, so it works whatever the thread that it interrupts is doing or holding. In a process with
// no ring it tells the job.
//
// Any handler of the program's runs too, but is not allowed to end the process by raising the
// signal again. An ignored signal stays ignored.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/background.h"
#include "triggers/job/local_socket.h"

namespace contprof {

// For a process that records, as a part of `job`. 0 for none. A signal that is given up gets the
// program's handler back, unless the program has replaced ours since.
void set_dump_signal(int signal, const std::string& job);
// For one that has stopped. If it has stood by, it does so again, for what is left of its job.
void give_up_dump_signal();
// For a process that does not record, or not yet. An empty `job` means that it may be in none. It
// then tries the jobs that its children and its siblings would form, and if neither is recording,
// the signal does what it would have done. Does nothing once the signal has been set.
void stand_by_for_dump_signal(int signal, const std::string& job);
// Goes back in front of whatever the program has set since, and notes how faults are handled.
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

// A relay carries the dump signal from a process that has no ring, such as a launcher or an idle
// child, to those of its job that have. The sender needs no thread, and holds no descriptor.

struct RelayedSignal {
  std::int32_t signal;
  std::int32_t pid;
  std::int64_t wall_ns;
};

// For one thread, which asks now and then.
class RelayListener {
 public:
  explicit RelayListener(std::string_view job);

  // The latest of those that have come since the last call.
  std::optional<RelayedSignal> take() const;

 private:
  LocalSocket socket_;
};

}  // namespace contprof
