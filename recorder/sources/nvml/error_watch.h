// An ErrorWatch collects the errors that one GPU has had since the watch was made.
#pragma once

#include <vector>

#include "recorder/sources/nvml/gpu_error.h"
#include "recorder/sources/nvml/nvml.h"

namespace contprof::nvml {

class ErrorWatch {
 public:
  ErrorWatch(const Library& nvml, const Device& device);
  ErrorWatch(const ErrorWatch&) = delete;
  ErrorWatch& operator=(const ErrorWatch&) = delete;
  ~ErrorWatch();

  // These two append what is new. They return why they cannot tell, unless the device never could.
  // Xids come as events, which are cheap to ask for.
  nvmlReturn_t take_events(std::vector<GpuError>& errors);
  // ECC, PCIe and NVLink errors are only counted, and each link is a question to the firmware.
  nvmlReturn_t read_counters(std::vector<GpuError>& errors);
  // For the result of any call about this device.
  void note_result(nvmlReturn_t result, std::vector<GpuError>& errors);

 private:
  struct Counter {
    unsigned field;
    unsigned link;
    ErrorKind kind;
    unsigned long long value = 0;
  };

  nvmlReturn_t listen();
  nvmlReturn_t fetch(std::vector<nvmlFieldValue_t>& values) const;
  void find_counters();
  void add(std::vector<GpuError>& errors, unsigned xid, const ErrorKind& kind,
           std::uint64_t count) const;

  const Library& nvml_;
  Device device_;
  nvmlEventSet_t events_ = nullptr;
  nvmlReturn_t listening_;
  std::vector<Counter> counters_;  // those that the device has
  bool is_lost_ = false;
};

}  // namespace contprof::nvml
