#include "recorder/sources/system/devices.h"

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
