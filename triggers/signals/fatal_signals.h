// These handle crashes and SIGTERM. The handler parks the program's threads, asks the recorder's
// for a dump, waits a bounded time for it, and then lets the signal do what it would have done. It
// allocates nothing, takes no lock and unwinds nothing.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "recorder/ring/control_block.h"

namespace contprof {

struct FatalSettings {
  bool crashes = false;
  bool sigterm = false;
  ControlBlock* control_block = nullptr;
  std::string ring_path{};  // removed once the process has no more use for it
};

// Replaces earlier settings. With `keep_handlers` those that are no longer wanted stay, and only
// pass signals on.
void watch_fatal_signals(const FatalSettings& settings, bool keep_handlers = false);
// Goes back in front of handlers that the program has set since, for SIGTERM and SIGABRT.
void rearm_fatal_signals();
// The same for faults, for a caller that knows the new handlers not to mend any.
void rearm_fault_signals();
// Takes a SIGTERM that the kernel has left for a thread that cannot run a handler. With no
// handler of ours, it would have killed. For any of our threads but the monitor and the dumper.
void take_stranded_sigterm();
void forget_fatal_signals_after_fork();
// While one thread waits for its crash to be dumped, another must not exit with a status of its
// own, which it would not have lived to do.
void wait_while_dying();

struct FatalDumpRequest {
  std::uint64_t ticket;
  FatalSignal cause;
  bool will_die;  // nobody else handles the signal
};

// For the monitor's thread. The dump signal's bell rings when there is one.
std::optional<FatalDumpRequest> take_fatal_dump_request();
void answer_fatal_dump_request(std::uint64_t ticket, bool has_dump);

}  // namespace contprof
