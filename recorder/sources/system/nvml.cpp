#include "recorder/sources/system/nvml.h"

#include "base/dynamic_library.h"

namespace contprof::nvml {

std::optional<Library> Library::open(std::string& why_not) {
  // Never closed: it has threads of its own.
  void* handle = dlopen("libnvidia-ml.so.1", RTLD_LAZY | RTLD_LOCAL);
  if (handle == nullptr) {
    why_not = "there is no NVML (libnvidia-ml.so.1)";
    return std::nullopt;
  }
  const auto find = [handle](const char* name, auto& function) {
    return find_symbol(handle, name, function.pointer);
  };
  Library nvml;
  Function<> init;
  find("nvmlInit_v2", init);
  find("nvmlShutdown", nvml.shutdown);
  find("nvmlDeviceGetHandleByUUID", nvml.device_by_uuid);
  find("nvmlDeviceGetDeviceHandleFromMigDeviceHandle", nvml.parent_of_mig_device);
  find("nvmlDeviceGetUtilizationRates", nvml.utilisation);
  find("nvmlDeviceGetMemoryInfo_v2", nvml.memory);
  find("nvmlDeviceGetMemoryInfo", nvml.old_memory);
  find("nvmlDeviceGetClockInfo", nvml.clock);
  find("nvmlDeviceGetPowerUsage", nvml.power);
  find("nvmlDeviceGetTemperatureV", nvml.temperature);
  find("nvmlDeviceGetTemperature", nvml.old_temperature);
  if (!find("nvmlDeviceGetCurrentClocksEventReasons", nvml.throttle_reasons)) {
    find("nvmlDeviceGetCurrentClocksThrottleReasons", nvml.throttle_reasons);
  }
  find("nvmlDeviceGetGpuInstanceId", nvml.gpu_instance_id);
  find("nvmlGpmQueryDeviceSupport", nvml.gpm_support);
  find("nvmlGpmSampleAlloc", nvml.gpm_allocate);
  find("nvmlGpmSampleFree", nvml.gpm_free);
  find("nvmlGpmSampleGet", nvml.gpm_sample);
  find("nvmlGpmMigSampleGet", nvml.gpm_mig_sample);
  find("nvmlGpmMetricsGet", nvml.gpm_metrics);
  find("nvmlDeviceGetFieldValues", nvml.field_values);
  find("nvmlDeviceGetSupportedEventTypes", nvml.supported_events);
  find("nvmlEventSetCreate", nvml.create_event_set);
  find("nvmlEventSetFree", nvml.free_event_set);
  find("nvmlDeviceRegisterEvents", nvml.register_events);
  find("nvmlEventSetWait_v2", nvml.wait_for_event);
  find_symbol(handle, "nvmlErrorString", nvml.error_string);

  if (const nvmlReturn_t result = init(); result != NVML_SUCCESS) {
    why_not = "NVML does not start: " + nvml.describe(result);
    return std::nullopt;
  }
  return nvml;
}

std::string Library::describe(nvmlReturn_t result) const {
  const char* text = error_string != nullptr ? error_string(result) : nullptr;
  return text != nullptr ? text : "error " + std::to_string(result);
}

}  // namespace contprof::nvml
