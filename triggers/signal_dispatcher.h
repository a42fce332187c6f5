// The SignalDispatcher turns the flags that signal handlers set into dumps. It runs on the
// monitor's thread.
#pragma once

#include <atomic>
#include <optional>

#include "triggers/dumper.h"
#include "triggers/monitor.h"
#include "triggers/signals/fatal_signals.h"

namespace contprof {

class SignalDispatcher {
 public:
  SignalDispatcher(const RingView& view, Dumper& dumper) : view_(view), dumper_(dumper) {}

  // Otherwise SIGTERM dumps only if work is overdue.
  void set_dump_on_every_sigterm(bool on) { on_every_sigterm_.store(on); }
  // Returns when it is next due.
  Ticks serve(Monitor& monitor, Ticks time);
  // Submits what is waiting for its turn.
  void finish();

 private:
  struct PendingFatalDump {
    std::uint64_t ticket;
    DumpResult dump;  // not valid if none was needed
    DumpResult all_done;
  };

  void collect_dump_signals();
  void submit_signal_dump(Ticks time);
  void serve_fatal_request(Monitor& monitor);
  std::optional<DumpRequest> request_for(const FatalDumpRequest& fatal, Monitor& monitor) const;

  const RingView& view_;
  Dumper& dumper_;
  std::atomic<bool> on_every_sigterm_{false};
  int signal_ = 0;  // that has arrived and awaits its turn
  std::uint64_t arrivals_ = 0;
  Ticks next_dump_ = 0;
  DumpResult last_dump_;
  Ticks next_rearm_ = 0;
  std::optional<PendingFatalDump> fatal_dump_;
};

}  // namespace contprof
