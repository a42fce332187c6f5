// The ControlThread answers other processes: a job's peers, and `contprof ctl`. It also takes
// native stacks, which is too slow for the monitor, and must not wait behind a dump.
#pragma once

#include <atomic>
#include <functional>
#include <string>
#include <vector>

#include "base/background.h"
#include "recorder/ring/control_block.h"
#include "triggers/dumper.h"
#include "triggers/monitor.h"
#include "triggers/signals/dump_signal.h"

namespace contprof {

class ControlThread {
 public:
  // Returns the reply, or throws one.
  using CommandHandler = std::function<std::string(const std::vector<std::string>& words)>;

  ControlThread(DumpParts parts, Dumper& dumper) : parts_(std::move(parts)), dumper_(dumper) {}
  ~ControlThread() { stop(); }

  void start(Monitor& monitor, CommandHandler handle_command);
  // Trouble is under way here. For any thread.
  void note_breach();
  // What a reader from outside needs to know: the sources' states, and where dumps go.
  void publish();
  bool stopping() const { return stopping_.load(); }
  // Accepts the dump requests that have come.
  void stop();

 private:
  ControlBlock& control_block() const { return parts_.ring.view().control_block(); }
  void run(Monitor& monitor, const CommandHandler& handle_command);
  void accept_dump_requests(Monitor& monitor);
  void accept_relayed_signal(const RelayListener& relay);
  void answer_command(const CommandHandler& handle_command);
  void check_wall_clock();

  DumpParts parts_;
  Dumper& dumper_;
  DumpResult relayed_dump_;
  std::int64_t wall_offset_ns_ = 0;
  std::atomic<bool> breach_{false};
  std::atomic<bool> stopping_{false};
  Bell listening_;
  BackgroundThread thread_;
};

}  // namespace contprof
