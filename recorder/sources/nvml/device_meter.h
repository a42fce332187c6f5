// A DeviceMeter reads one GPU. What it refuses from the start is no failure, and is not asked
// again.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "recorder/sources/nvml/nvml.h"

namespace contprof::nvml {

// Reads one GPU's hardware counters through GPM, which Hopper and later have. That replays no
// kernel, and leaves the counters free for Nsight and DCGM.
class GpmSampler {
 public:
  struct GpmValue {
    std::string_view name;
    double value;
  };

  GpmSampler(const Library& nvml, const Device& device) : nvml_(nvml), device_(device) {}
  GpmSampler(const GpmSampler&) = delete;
  GpmSampler& operator=(const GpmSampler&) = delete;
  ~GpmSampler();

  // Gives the means since the last call, and so none at first. Calls must be 100 ms apart.
  nvmlReturn_t read(std::vector<GpmValue>& values);

 private:
  nvmlReturn_t prepare();

  const Library& nvml_;
  Device device_;
  std::array<nvmlGpmSample_t, 2> samples_{};  // the earlier, and the later
  bool has_earlier_ = false;
};

struct DeviceReading {
  std::string name;  // such as "GPU 0 power (W)"
  double value;
};

struct Failure {
  std::string what;  // such as "GPU 0 power (W)"
  nvmlReturn_t result;
};

// What one round of questions to a device gave.
struct DeviceReadings {
  std::vector<DeviceReading> readings;
  std::vector<Failure> failures;
};

class DeviceMeter {
 public:
  DeviceMeter(const Library& nvml, const Device& device)
      : nvml_(nvml), device_(device), gpm_(nvml, device) {}

  DeviceReadings read();

 private:
  template <typename Query>
  bool ask(std::string_view what, DeviceReadings& round, Query query);
  void read_throttling(DeviceReadings& round);
  std::string name_of(std::string_view what) const;

  const Library& nvml_;
  Device device_;
  GpmSampler gpm_;
  std::map<std::string_view, bool> is_supported_;  // once that is known
  std::uint64_t reasons_seen_ = 0;
};

}  // namespace contprof::nvml
