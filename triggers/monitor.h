#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>

#include "recorder/background.h"
#include "recorder/ring/ring.h"
#include "triggers/dumper.h"
#include "triggers/incidents.h"

namespace contprof {

// The thread that watches open ranges, notices and the dump signal, and asks for dumps.
// It never touches the disk, so it keeps watching while a dump is written.
class Monitor {
 public:
  // The dumper must finish before the monitor is destroyed.
  Monitor(Ring& ring, Dumper& dumper);
  Monitor(const Monitor&) = delete;
  Monitor& operator=(const Monitor&) = delete;
  ~Monitor() { stop_thread(); }

  void add_rule(RuleId id, std::shared_ptr<const Rule> rule);
  // Breaches up to now still count.
  void remove_rule(RuleId id);
  void expect_slow(bool entering);
  std::uint64_t suppressed() const;

  // Takes a last look and submits any incident in hand, without waiting for its time.
  void finish();

 private:
  void run();
  void stop_thread();
  void serve_signal(Ticks time);
  // These two need `mutex_`.
  void observe();
  std::optional<DumpRequest> take_request();

  Ring& ring_;
  Dumper& dumper_;
  mutable std::mutex mutex_;
  Incidents incidents_;

  int signal_ = 0;  // that has arrived and awaits its turn
  Ticks next_signal_dump_ = 0;
  DumpResult signal_dump_;

  std::atomic<bool> stopping_{false};
  BackgroundThread thread_;
};

}  // namespace contprof
