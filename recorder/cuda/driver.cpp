#include "recorder/cuda/driver.h"

#include "recorder/dynamic_library.h"

namespace contprof::cuda {

std::optional<Driver> Driver::load(std::string& why_not) {
  Driver driver;
  driver.library_ = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL);
  if (driver.library_ == nullptr) {
    why_not = "there is no NVIDIA driver (libcuda.so.1)";
    return std::nullopt;
  }
  decltype(&cuDriverGetVersion) get_version = nullptr;
  if (!find_symbol(driver.library_, "cuDriverGetVersion", get_version) ||
      !find_symbol(driver.library_, "cuDeviceGetCount", driver.device_count_) ||
      get_version(&driver.version_) != CUDA_SUCCESS || driver.version_ == 0) {
    why_not = "libcuda.so.1 is a stub, not a driver";
    return std::nullopt;
  }
  return driver;
}

bool Driver::is_initialised() const {
  int count = 0;
  return device_count_(&count) == CUDA_SUCCESS && count > 0;
}

}  // namespace contprof::cuda
