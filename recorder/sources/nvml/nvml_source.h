// The NvmlSource records the health of the program's GPUs: their readings as counters, and their
// errors as marks.
#pragma once

#include <array>
#include <atomic>
#include <list>
#include <string>
#include <vector>

#include "base/background.h"
#include "recorder/source.h"
#include "recorder/sources/cuda/driver.h"
#include "recorder/sources/nvml/device_meter.h"
#include "recorder/sources/nvml/error_watch.h"

namespace contprof::nvml {

struct NvmlSettings {
  bool wanted = false;
  void (*request_dump)(std::string reason) = nullptr;  // for a fatal error

  bool operator==(const NvmlSettings&) const = default;
};

// The thread that waits for the program to use a GPU, and then makes every NVML call.
// Since it may never come back from one, a Poller is never destroyed.
class Poller {
 public:
  // False if the thread of an earlier start is still inside a call.
  bool try_start(const cuda::Driver& driver, const NvmlSettings& settings);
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
  void check_errors(Gpu& gpu, bool reads_counters, DeviceReadings& round);
  void report(const std::vector<GpuError>& errors);
  void rest_until(Ticks time);

  NvmlSettings settings_;
  StatusText status_{""};
  std::atomic<Ticks> busy_since_{kNever};
  std::atomic<bool> has_gpus_{false};
  std::atomic<bool> exiting_{false};
  Ticks dumped_at_ = -kNever;
  Origin dumped_for_ = Origin::kUnknown;
  FlushRequest flush_request_;
  BackgroundThread thread_;
};

class NvmlSource final : public Source {
 public:
  static NvmlSource& instance();

  // It applies from the next start.
  void configure(const NvmlSettings& settings) { settings_ = settings; }

  std::string_view name() const override { return "nvml"; }
  std::string status() const override;
  void start() override;
  void stop(bool exiting) override;
  void flush(Ticks deadline, Unfinished unfinished) override;
  void after_fork() override;

 private:
  NvmlSettings settings_;
  StatusText status_{"off: stopped"};  // while there is no current poller
  // A second, so that a restart during a slow call still records. No more, so that a stuck
  // driver does not collect a thread from each restart.
  std::array<Poller, 2> pollers_;
  std::atomic<Poller*> current_{nullptr};
};

}  // namespace contprof::nvml
