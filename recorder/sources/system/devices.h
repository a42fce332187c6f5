// NVML sees every GPU of the machine, in an order of its own. These are the program's.
#pragma once

#include <vector>

#include "recorder/sources/cuda/driver.h"
#include "recorder/sources/system/nvml.h"

namespace contprof::nvml {

struct Device {
  int number = 0;  // CUDA's
  // Null if NVML does not know it.
  nvmlDevice_t handle = nullptr;
  // The same, except for a MIG instance, which has memory of its own but no clocks or sensors.
  nvmlDevice_t board = nullptr;
  unsigned instance = 0;  // its id on the board

  bool is_mig() const { return handle != board; }
};

// The driver must be initialised. Creates no context.
std::vector<Device> visible_devices(const cuda::Driver& driver, const Library& nvml);

}  // namespace contprof::nvml
