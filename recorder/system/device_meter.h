#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "recorder/system/devices.h"

namespace contprof::nvml {

struct Reading {
  std::string name;  // such as "GPU 0 power (W)"
  double value;
};

// What one round of questions to a device gave.
struct Round {
  std::vector<Reading> readings;
  std::vector<nvmlReturn_t> failures;
};

// Reads one GPU. What it turns out not to support is no failure, and is not asked again.
class DeviceMeter {
 public:
  DeviceMeter(const Library& nvml, const Device& device) : nvml_(nvml), device_(device) {}

  Round read();

 private:
  template <typename Query>
  bool ask(std::string_view what, Round& round, Query query);
  void read_throttling(Round& round);
  void add(Round& round, std::string_view what, double value) const;

  const Library& nvml_;
  Device device_;
  std::set<std::string_view> unsupported_;
  std::uint64_t reasons_seen_ = 0;
};

}  // namespace contprof::nvml
