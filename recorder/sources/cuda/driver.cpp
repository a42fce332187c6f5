#include "recorder/sources/cuda/driver.h"

#include <atomic>

#include "base/dynamic_library.h"

namespace contprof::cuda {
namespace {

std::atomic<std::uint64_t> devices_with_context{0};  // a bit each
std::atomic<bool> was_initialised{false};
bool forked_after_use = false;

}  // namespace

std::optional<Driver> Driver::load(std::string& why_not) {
  if (forked_after_use) {
    why_not = "this process was forked after CUDA was initialised, so it cannot use a GPU";
    return std::nullopt;
  }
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
  find_symbol(driver.library_, "cuDevicePrimaryCtxGetState", driver.context_state_);
  return driver;
}

bool Driver::is_initialised() const {
  int count = 0;
  if (device_count_(&count) != CUDA_SUCCESS || count == 0) return false;
  note_initialised();
  return true;
}

bool Driver::uses(int device) const {
  unsigned flags = 0;
  int is_active = 0;
  return (device < 64 && (devices_with_context.load() >> device & 1) != 0) ||
         (context_state_ != nullptr && context_state_(device, &flags, &is_active) == CUDA_SUCCESS &&
          is_active != 0);
}

void Driver::spare_captures() const {
  decltype(&cuThreadExchangeStreamCaptureMode) exchange = nullptr;
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  if (find_symbol(library_, "cuThreadExchangeStreamCaptureMode", exchange)) exchange(&mode);
}

void Driver::note_initialised() { was_initialised.store(true); }

void Driver::note_context_on(std::uint32_t device) {
  if (device < 64) devices_with_context.fetch_or(std::uint64_t{1} << device);
}

void Driver::after_fork() { forked_after_use = was_initialised.load(); }

}  // namespace contprof::cuda
