#pragma once

#include <memory>
#include <string>

#include "recorder/background.h"
#include "recorder/ring/ring.h"
#include "runtime/options.h"
#include "triggers/dumper.h"
#include "triggers/monitor.h"
#include "triggers/signal_desk.h"

namespace contprof {

// One recording, from start() to stop(): a ring and the threads that serve it.
class Session {
 public:
  // Takes all that can fail, but leaves the process as it was until activate().
  Session(const Options& options, const std::string& program, Session* replaced);

  void activate();
  // False if a dump is stuck on the disk. The session must then never be destroyed.
  bool finish(bool exiting);

  const Options& options() const { return options_; }
  Ring& ring() { return *ring_; }
  Monitor& monitor() { return *monitor_; }
  Dumper& dumper() { return *dumper_; }
  // JSON.
  std::string stats() const;

 private:
  Options options_;
  std::shared_ptr<Ring> ring_;
  std::unique_ptr<Dumper> dumper_;
  std::unique_ptr<SignalDesk> signals_;
  std::unique_ptr<Monitor> monitor_;
  BackgroundThread toucher_;
};

}  // namespace contprof
