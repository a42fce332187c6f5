#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "recorder/ring/span.h"
#include "recorder/source.h"
#include "recorder/sources/cuda/driver.h"
#include "recorder/sources/cuda/duty_cycle.h"
#include "recorder/sources/cuda/fault_detector.h"
#include "recorder/sources/cuda/settings.h"
#include "recorder/sources/cuda/surroundings.h"

namespace contprof::cuda {

// Who is to have CUPTI now, if not us.
struct OtherUser {
  std::string name;  // empty for nobody
  bool is_for_good = false;

  bool operator==(const OtherUser&) const = default;
};

struct Wishes {
  OtherUser other_user;
  bool has_stepped_aside;  // ever
  bool driver_ready;
  bool detail;
  bool is_paused;
  std::int64_t steps;
};

// Decides, for one recording, whether CUPTI should be loaded, subscribed to and collecting,
// and makes it so. It marks each time without collection as a gap. One thread at a time.
class Controller {
 public:
  struct Signals {
    void (*driver_ready)(bool has_context);
    void (*low_buffers)();
  };

  // Null, and the reason, if the GPU cannot be recorded here. It does not touch CUPTI yet.
  static std::unique_ptr<Controller> make(const GpuSettings& settings, const HostHints& hints,
                                          Signals signals, std::string& why_not);

  void reconcile(const Wishes& wishes);
  // False if CUPTI still holds records from before the call.
  bool flush_for_dump(Unfinished unfinished);
  void release();

  const std::string& status() const { return status_; }
  bool awaits_driver() const { return !driver_ready_ && !failed_; }
  bool has_budget_gaps() const;
  Ticks next_duty() const;

 private:
  Controller(const GpuSettings& settings, const HostHints& hints, Signals signals,
             const Driver& driver);

  bool may_subscribe_early() const;
  // Finds CUPTI and subscribes, as far as that is not done. Returns why not, or nothing.
  std::string attach(bool has_stepped_aside);
  void collect(const Wishes& wishes);
  void flush_and_check();
  void fail(const std::string& reason);
  void set_gap(const std::string& reason);

  GpuSettings settings_;
  HostHints hints_;
  Signals signals_;
  Driver driver_;
  DutyCycle duty_;
  bool driver_ready_;
  bool is_collecting_ = false;  // but for gaps
  bool failed_ = false;
  bool has_failed_early_ = false;
  bool shares_with_kineto_ = false;
  Ticks last_round_ = 0;
  Ticks next_flush_ = 0;
  std::string status_ = "off: starting";
  std::string reason_to_wait_ = "the program has not used CUDA yet";
  std::string gap_reason_;
  OpenSpan gap_;
  FaultDetector faults_;
};

}  // namespace contprof::cuda
