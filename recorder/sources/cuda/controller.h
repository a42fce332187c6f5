// A Controller decides, for one recording, whether CUPTI should be loaded, subscribed to and
// collecting, and makes it so. It marks each time without collection as a gap, and is for one
// thread at a time.
#pragma once

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/clock.h"
#include "recorder/ring/span.h"
#include "recorder/source.h"
#include "recorder/sources/cuda/driver.h"
#include "recorder/sources/cuda/fault_detector.h"
#include "recorder/sources/cuda/settings.h"

namespace contprof::cuda {

// What the program's host layer knows.
struct HostHints {
  // torch may yet be imported, and must find no other CUPTI loaded than its own.
  bool await_torch = false;
  std::vector<std::string> cupti_folders;
  // We are being called from inside cuInit, through CUDA_INJECTION64_PATH.
  bool injected = false;
};

// Its import has begun. It may load CUPTI some time before its own library.
inline std::atomic<bool> torch_is_coming{false};

// When collection is on, if only a fraction is wanted. Switching it costs time, so it stays
// on for a stretch: part of every two seconds, or five steps in a row.
class DutyCycle {
 public:
  DutyCycle(const GpuSettings& settings, Ticks began)
      : by_steps_(settings.fraction_of_steps),
        on_(by_steps_ ? kStepsOn : std::llround(kPeriod * settings.fraction)),
        period_(by_steps_ ? std::llround(kStepsOn / settings.fraction) : kPeriod),
        began_(began) {}

  // `steps` have begun so far. Until the first, collection is on.
  bool is_on(Ticks time, std::int64_t steps) const {
    return (by_steps_ ? std::max<std::int64_t>(steps - 1, 0) : time - began_) % period_ < on_;
  }

  Ticks next_change(Ticks time) const {
    if (by_steps_ || on_ >= period_) return kNever;
    const Ticks phase = (time - began_) % period_;
    return time - phase + (phase < on_ ? on_ : period_);
  }

 private:
  static constexpr std::int64_t kStepsOn = 5;
  static constexpr Ticks kPeriod = 2 * kTicksPerSecond;

  bool by_steps_;
  std::int64_t on_;
  std::int64_t period_;
  Ticks began_;
};

// Who is to have CUPTI now, if not us.
struct OtherUser {
  std::string name;  // empty for nobody
  bool is_for_good = false;

  bool operator==(const OtherUser&) const = default;
};

struct DesiredState {
  OtherUser other_user;
  bool has_stepped_aside;  // ever
  bool driver_ready;
  bool detail;
  bool is_paused;
  std::int64_t steps;
};

class Controller {
 public:
  struct Signals {
    void (*driver_ready)(bool has_context);
    void (*low_buffers)();
  };

  // Null, and the reason, if the GPU cannot be recorded here. It does not touch CUPTI yet.
  static std::unique_ptr<Controller> make(const GpuSettings& settings, const HostHints& hints,
                                          Signals signals, std::string& why_not);

  void reconcile(const DesiredState& desired);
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
  void collect(const DesiredState& desired);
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
