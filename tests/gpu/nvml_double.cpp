// A libnvidia-ml.so.1 for a machine with three GPUs, the first of which has a MIG instance.
// With OLD_DRIVER it has the older of each pair of functions, and else only the newer.
#include <nvml.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <string>

struct nvmlDevice_st {
  const char* uuid;
  unsigned index;  // every reading ends in it
  bool is_mig;
};

// For tests to read and set.
extern "C" {
std::atomic<int> users{0};
std::atomic<int> fails_with{NVML_SUCCESS};
std::atomic<int> blocks{0};
std::atomic<int> blocked_calls{0};
std::atomic<int> unsupported_calls{0};
std::atomic<int> reasons{0};
std::atomic<int> reasons_calls{0};
}

namespace {

std::array<nvmlDevice_st, 4> devices{{
    {"GPU-01234567-89ab-cdef-0011-223344556600", 0, false},
    {"GPU-01234567-89ab-cdef-0011-223344556601", 1, false},
    {"GPU-01234567-89ab-cdef-0011-223344556602", 2, false},
    {"MIG-01234567-89ab-cdef-0011-2233445566f0", 3, true},
}};

nvmlReturn_t enter() {
  if (blocks.load() != 0) ++blocked_calls;
  while (blocks.load() != 0) usleep(1000);
  return static_cast<nvmlReturn_t>(fails_with.load());
}

template <typename Value>
nvmlReturn_t answer(nvmlDevice_t device, Value* out, unsigned base, unsigned scale = 1) {
  if (const nvmlReturn_t result = enter(); result != NVML_SUCCESS) return result;
  if (users.load() == 0) return NVML_ERROR_UNINITIALIZED;
  *out = static_cast<Value>(base + device->index) * scale;
  return NVML_SUCCESS;
}

template <typename Value>
nvmlReturn_t answer_for_board(nvmlDevice_t device, Value* out, unsigned base, unsigned scale = 1) {
  if (!device->is_mig) return answer(device, out, base, scale);
  ++unsupported_calls;
  return NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t answer_reasons(unsigned long long* out) {
  ++reasons_calls;
  *out = reasons.load();
  return enter();
}

}  // namespace

nvmlReturn_t nvmlInit_v2() {
  const nvmlReturn_t result = enter();
  if (result == NVML_SUCCESS) ++users;
  return result;
}

nvmlReturn_t nvmlShutdown() {
  --users;
  return enter();
}

const char* nvmlErrorString(nvmlReturn_t result) {
  return result == NVML_ERROR_GPU_IS_LOST ? "GPU is lost" : "Unknown Error";
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char* uuid, nvmlDevice_t* found) {
  for (nvmlDevice_st& device : devices) {
    if (std::string(uuid) != device.uuid) continue;
    *found = &device;
    return NVML_SUCCESS;
  }
  return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetDeviceHandleFromMigDeviceHandle(nvmlDevice_t mig, nvmlDevice_t* parent) {
  *parent = devices.data();
  return mig->is_mig ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t* rates) {
  return answer_for_board(device, &rates->gpu, 90);
}

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t type, unsigned* clock) {
  return answer_for_board(device, clock, type == NVML_CLOCK_SM ? 1400 : 2600);
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned* milliwatts) {
  return answer_for_board(device, milliwatts, 300, 1000);
}

#ifdef OLD_DRIVER
nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t* memory) {
  return answer(device, &memory->used, 70'000, 1 << 20);
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t /*sensor*/,
                                      unsigned* celsius) {
  return answer_for_board(device, celsius, 60);
}

nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t /*device*/,
                                                       unsigned long long* out) {
  return answer_reasons(out);
}
#else
nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t* memory) {
  if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  return answer(device, &memory->used, 70'000, 1 << 20);
}

nvmlReturn_t nvmlDeviceGetTemperatureV(nvmlDevice_t device, nvmlTemperature_t* sensor) {
  if (sensor->version != nvmlTemperature_v1) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  return answer_for_board(device, &sensor->temperature, 60);
}

nvmlReturn_t nvmlDeviceGetCurrentClocksEventReasons(nvmlDevice_t /*device*/,
                                                    unsigned long long* out) {
  return answer_reasons(out);
}
#endif
