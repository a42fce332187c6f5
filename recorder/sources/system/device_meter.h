#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "recorder/sources/system/devices.h"
#include "recorder/sources/system/gpm_sampler.h"

namespace contprof::nvml {

struct Reading {
  std::string name;  // such as "GPU 0 power (W)"
  double value;
};

struct Failure {
  std::string what;  // such as "GPU 0 power (W)"
  nvmlReturn_t result;
};

// What one round of questions to a device gave.
struct Round {
  std::vector<Reading> readings;
  std::vector<Failure> failures;
};

// Reads one GPU. What it refuses from the start is no failure, and is not asked again.
class DeviceMeter {
 public:
  DeviceMeter(const Library& nvml, const Device& device)
      : nvml_(nvml), device_(device), gpm_(nvml, device) {}

  Round read();

 private:
  template <typename Query>
  bool ask(std::string_view what, Round& round, Query query);
  void read_throttling(Round& round);
  std::string name_of(std::string_view what) const;

  const Library& nvml_;
  Device device_;
  GpmSampler gpm_;
  std::map<std::string_view, bool> is_supported_;  // once that is known
  std::uint64_t reasons_seen_ = 0;
};

}  // namespace contprof::nvml
