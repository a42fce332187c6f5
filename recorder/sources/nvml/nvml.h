// A Library holds NVML's functions, which are loaded at run time. Any call into it can block for
// ever.
#pragma once

#include <nvml.h>

#include <optional>
#include <string>
#include <vector>

#include "recorder/sources/cuda/driver.h"

namespace contprof::nvml {

// One of NVML's functions, which this driver may lack.
template <typename... Arguments>
struct Function {
  nvmlReturn_t (*pointer)(Arguments...) = nullptr;

  nvmlReturn_t operator()(Arguments... arguments) const {
    return pointer != nullptr ? pointer(arguments...) : NVML_ERROR_FUNCTION_NOT_FOUND;
  }
};

// The device, the driver or the user's rights rule the question out.
inline bool is_refusal(nvmlReturn_t result) {
  return result == NVML_ERROR_NOT_SUPPORTED || result == NVML_ERROR_FUNCTION_NOT_FOUND ||
         result == NVML_ERROR_NO_PERMISSION;
}

struct Library {
  // Loaded and initialised, or else nothing and the reason.
  static std::optional<Library> open(std::string& why_not);
  std::string describe(nvmlReturn_t result) const;

  // NVML counts its users, so this leaves it working for the program.
  Function<> shutdown;
  Function<const char*, nvmlDevice_t*> device_by_uuid;
  Function<nvmlDevice_t, nvmlDevice_t*> parent_of_mig_device;
  Function<nvmlDevice_t, nvmlUtilization_t*> utilisation;
  Function<nvmlDevice_t, nvmlMemory_v2_t*> memory;
  Function<nvmlDevice_t, nvmlMemory_t*> old_memory;
  Function<nvmlDevice_t, nvmlClockType_t, unsigned*> clock;
  Function<nvmlDevice_t, unsigned*> power;
  Function<nvmlDevice_t, nvmlTemperature_t*> temperature;
  Function<nvmlDevice_t, nvmlTemperatureSensors_t, unsigned*> old_temperature;
  Function<nvmlDevice_t, unsigned long long*> throttle_reasons;
  Function<nvmlDevice_t, unsigned*> gpu_instance_id;
  Function<nvmlDevice_t, nvmlGpmSupport_t*> gpm_support;
  Function<nvmlGpmSample_t*> gpm_allocate;
  Function<nvmlGpmSample_t> gpm_free;
  Function<nvmlDevice_t, nvmlGpmSample_t> gpm_sample;
  Function<nvmlDevice_t, unsigned, nvmlGpmSample_t> gpm_mig_sample;
  Function<nvmlGpmMetricsGet_t*> gpm_metrics;
  Function<nvmlDevice_t, int, nvmlFieldValue_t*> field_values;
  Function<nvmlDevice_t, unsigned long long*> supported_events;
  Function<nvmlEventSet_t*> create_event_set;
  Function<nvmlEventSet_t> free_event_set;
  Function<nvmlDevice_t, unsigned long long, nvmlEventSet_t> register_events;
  Function<nvmlEventSet_t, nvmlEventData_t*, unsigned> wait_for_event;
  decltype(&nvmlErrorString) error_string = nullptr;
};

// A Device is one of the program's GPUs. NVML sees all of the machine's, in an order of its own.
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
