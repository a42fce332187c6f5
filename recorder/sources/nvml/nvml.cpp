#include "recorder/sources/nvml/nvml.h"

#include <fmt/core.h>

#include "base/dynamic_library.h"

namespace contprof::nvml {
namespace {

std::string spelled(const CUuuid& uuid) {
  std::string text;
  for (std::size_t i = 0; i < sizeof uuid.bytes; ++i) {
    if (i == 4 || i == 6 || i == 8 || i == 10) text += '-';
    text += fmt::format("{:02x}", static_cast<unsigned char>(uuid.bytes[i]));
  }
  return text;
}

Device find_device(const Library& nvml, int number, const std::string& uuid) {
  for (const char* kind : {"GPU-", "MIG-"}) {
    nvmlDevice_t handle = nullptr;
    if (nvml.device_by_uuid((kind + uuid).c_str(), &handle) != NVML_SUCCESS) continue;
    nvmlDevice_t parent = nullptr;
    const bool is_mig = nvml.parent_of_mig_device(handle, &parent) == NVML_SUCCESS;
    Device device{number, handle, is_mig ? parent : handle};
    if (is_mig) nvml.gpu_instance_id(handle, &device.instance);
    return device;
  }
  return {number};
}

}  // namespace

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

std::vector<Device> visible_devices(const cuda::Driver& driver, const Library& nvml) {
  decltype(&cuDeviceGetCount) get_count = nullptr;
  decltype(&cuDeviceGet) get_device = nullptr;
  decltype(&cuDeviceGetUuid) get_uuid = nullptr;
  int count = 0;
  // The older function gives a MIG instance its board's UUID.
  if (!(find_symbol(driver.library(), "cuDeviceGetUuid_v2", get_uuid) ||
        find_symbol(driver.library(), "cuDeviceGetUuid", get_uuid)) ||
      !find_symbol(driver.library(), "cuDeviceGet", get_device) ||
      !find_symbol(driver.library(), "cuDeviceGetCount", get_count) ||
      get_count(&count) != CUDA_SUCCESS) {
    return {};
  }
  std::vector<Device> devices;
  for (int number = 0; number < count; ++number) {
    CUdevice device = 0;
    CUuuid uuid{};
    const bool has_uuid =
        get_device(&device, number) == CUDA_SUCCESS && get_uuid(&uuid, device) == CUDA_SUCCESS;
    devices.push_back(has_uuid ? find_device(nvml, number, spelled(uuid)) : Device{number});
  }
  return devices;
}

}  // namespace contprof::nvml
