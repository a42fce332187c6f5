// A Session is one recording, from start() to stop(): a ring and the threads that serve it. Callers
// of the methods that change it take turns.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "base/background.h"
#include "recorder/ring/ring.h"
#include "recorder/ring/span.h"
#include "runtime/options.h"
#include "triggers/control_thread.h"
#include "triggers/dumper.h"
#include "triggers/job/peer_watch.h"
#include "triggers/job/rank_link.h"
#include "triggers/monitor.h"
#include "triggers/signal_dispatcher.h"
#include "triggers/storage/archive.h"
#include "triggers/storage/recovery.h"
#include "triggers/storage/streamer.h"

namespace contprof {

enum class Ending : std::uint8_t { kStop, kExit };

class Session {
 public:
  // Takes all that can fail, but leaves the process as it was until activate().
  Session(const Options& options, const std::string& program, Session* replaced);

  void activate(ControlThread::CommandHandler handle_command);
  // Applies what can change without a new ring.
  void change(const Options& options);
  void set_paused(bool paused);
  bool is_paused() const { return ring_->is_paused(); }
  // For whoever finds the ring, which a process that has changed its user cannot remove.
  void note_end(std::int32_t cause);
  // False if a dump is stuck on the disk. The session must then never be destroyed.
  bool finish(Ending ending);

  Options options() const;
  Ring& ring() { return *ring_; }
  Monitor& monitor() { return *monitor_; }
  Dumper& dumper() { return *dumper_; }
  RankLink& ranks() { return ranks_; }
  ControlThread& control_thread() { return *control_thread_; }
  // The result is JSON.
  std::string stats() const;

 private:
  void configure_triggers();
  void restart_stream();

  mutable std::mutex options_mutex_;  // for other threads that read them, or `streamer_`
  Options options_;
  Archive archive_;
  Recovery recovery_;  // before the ring, which may need the room
  std::shared_ptr<Ring> ring_;
  native_stacks::NativeStackCapture stack_capture_;
  RankLink ranks_;
  PeerWatch peer_watch_;
  std::unique_ptr<Dumper> dumper_;
  std::unique_ptr<SignalDispatcher> signals_;
  std::unique_ptr<ControlThread> control_thread_;
  std::unique_ptr<Monitor> monitor_;
  OpenSpan pause_;
  std::unique_ptr<Streamer> streamer_;
  BackgroundThread toucher_;
};

}  // namespace contprof
