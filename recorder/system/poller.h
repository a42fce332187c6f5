#pragma once

#include <atomic>
#include <string>
#include <vector>

#include "recorder/background.h"
#include "recorder/cuda/driver.h"
#include "recorder/status_text.h"
#include "recorder/system/device_meter.h"

namespace contprof::nvml {

// The thread that waits for the program to initialise CUDA, and then makes every NVML call.
// Since it may never come back from one, a Poller is never destroyed.
class Poller {
 public:
  // False if the thread of an earlier start is still inside a call.
  bool try_start(const cuda::Driver& driver);
  // Returns soon in any case. A thread that comes back later records nothing more.
  void stop(bool exiting);
  std::string status() const;

 private:
  void run(const cuda::Driver& driver);
  void poll(const Library& nvml, std::vector<DeviceMeter>& meters);
  void rest();

  StatusText status_{""};
  std::atomic<Ticks> busy_since_{kNever};
  std::atomic<bool> exiting_{false};
  BackgroundThread thread_;
};

}  // namespace contprof::nvml
