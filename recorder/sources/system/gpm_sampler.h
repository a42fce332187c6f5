#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "recorder/sources/system/devices.h"

namespace contprof::nvml {

// Reads one GPU's hardware counters through GPM, which Hopper and later have. That replays no
// kernel, and leaves the counters free for Nsight and DCGM.
class GpmSampler {
 public:
  struct Value {
    std::string_view name;
    double value;
  };

  GpmSampler(const Library& nvml, const Device& device) : nvml_(nvml), device_(device) {}
  GpmSampler(const GpmSampler&) = delete;
  GpmSampler& operator=(const GpmSampler&) = delete;
  ~GpmSampler();

  // Gives the means since the last call, and so none at first. Calls must be 100 ms apart.
  nvmlReturn_t read(std::vector<Value>& values);

 private:
  nvmlReturn_t prepare();

  const Library& nvml_;
  Device device_;
  std::array<nvmlGpmSample_t, 2> samples_{};  // the earlier, and the later
  bool has_earlier_ = false;
};

}  // namespace contprof::nvml
