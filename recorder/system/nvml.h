// NVML, loaded at run time. Any call into it can block for ever.
#pragma once

#include <nvml.h>

#include <optional>
#include <string>

namespace contprof::nvml {

// One of NVML's functions, which this driver may lack.
template <typename... Arguments>
struct Function {
  nvmlReturn_t (*pointer)(Arguments...) = nullptr;

  nvmlReturn_t operator()(Arguments... arguments) const {
    return pointer != nullptr ? pointer(arguments...) : NVML_ERROR_FUNCTION_NOT_FOUND;
  }
};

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
  decltype(&nvmlErrorString) error_string = nullptr;
};

}  // namespace contprof::nvml
