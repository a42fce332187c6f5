#pragma once

#include <atomic>
#include <list>
#include <string>
#include <vector>

#include "base/background.h"
#include "recorder/flush_request.h"
#include "recorder/sources/cuda/driver.h"
#include "recorder/sources/system/device_meter.h"
#include "recorder/sources/system/error_watch.h"
#include "recorder/status_text.h"

namespace contprof::nvml {

struct Settings {
  bool wanted = false;
  void (*request_dump)(std::string reason) = nullptr;  // for a fatal error

  bool operator==(const Settings&) const = default;
};

// The thread that waits for the program to use a GPU, and then makes every NVML call.
// Since it may never come back from one, a Poller is never destroyed.
class Poller {
 public:
  // False if the thread of an earlier start is still inside a call.
  bool try_start(const cuda::Driver& driver, const Settings& settings);
  // Returns soon in any case. A thread that comes back later records nothing more.
  void stop(bool exiting);
  // Records the errors so far. A program often dies of one before the next round.
  void flush(Ticks deadline);
  std::string status() const;

 private:
  struct Gpu {
    Gpu(const Library& nvml, const Device& device)
        : number(device.number), meter(nvml, device), errors(nvml, device) {}

    int number;
    DeviceMeter meter;
    ErrorWatch errors;
  };
  using Gpus = std::list<Gpu>;

  void run(const cuda::Driver& driver);
  void follow(const cuda::Driver& driver, const Library& nvml, Gpus& gpus);
  void poll(const Library& nvml, Gpus& gpus, bool reads_counters);
  void check_errors(Gpu& gpu, bool reads_counters, Round& round);
  void report(const std::vector<GpuError>& errors);
  void rest_until(Ticks time);

  Settings settings_;
  StatusText status_{""};
  std::atomic<Ticks> busy_since_{kNever};
  std::atomic<bool> has_gpus_{false};
  std::atomic<bool> exiting_{false};
  Ticks dumped_at_ = -kNever;
  Origin dumped_for_ = Origin::kUnknown;
  FlushRequest flush_request_;
  BackgroundThread thread_;
};

}  // namespace contprof::nvml
