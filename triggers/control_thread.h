// The ControlThread answers other processes: a job's peers, and `contprof ctl`. It also notices
// their ends, and takes native stacks, which is too slow for the monitor, and must not wait behind
// a dump.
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
  ~ControlThread() { finish(); }

  void start(Monitor& monitor, CommandHandler handle_command);
  void set_dumps_on_death(bool on) { dumps_on_death_.store(on); }
  // Trouble is under way here. For any thread.
  void note_breach();
  // What a reader from outside needs to know: the sources' states, and where dumps go.
  void publish();
  // Waits a short time for the thread to notice the processes that have ended.
  void check_peers();
  bool stopping() const { return stopping_.load(); }
  // Accepts the dump requests that have come.
  void stop();
  // Ends the thread. It is called after the last dump.
  void finish();

 private:
  ControlBlock& control_block() const { return parts_.ring.view().control_block(); }
  void run(Monitor& monitor, const CommandHandler& handle_command);
  void accept_dump_requests(Monitor& monitor);
  void accept_relayed_signal(const RelayListener& relay);
  void answer_command(const CommandHandler& handle_command);
  void watch_peers();
  void check_wall_clock();

  DumpParts parts_;
  Dumper& dumper_;
  DumpResult relayed_dump_;
  std::int64_t wall_offset_ns_ = 0;
  bool engine_is_paused_ = false;
  std::atomic<bool> dumps_on_death_{false};
  std::atomic<bool> breach_{false};
  std::atomic<bool> stopping_{false};
  std::atomic<std::uint64_t> checks_asked_{0};
  std::atomic<std::uint64_t> checks_done_{0};
  Bell checked_;
  Bell listening_;
  Bell rounds_ended_;
  bool is_started_ = false;
  BackgroundThread thread_;
};

}  // namespace contprof
