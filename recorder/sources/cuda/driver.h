// A Driver asks the CUDA driver what can be asked without initialising it. Doing that would stop
// the program from forking, and could create a context.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <optional>
#include <string>

namespace contprof::cuda {

class Driver {
 public:
  // Nothing, and the reason, if there is no driver that this process can use.
  static std::optional<Driver> load(std::string& why_not);

  void* library() const { return library_; }
  // Of the CUDA version that it supports, such as 13.
  int major_version() const { return version_ / 1000; }
  // The program has called cuInit, and has a device.
  bool is_initialised() const;
  // The program has a context on the device with this number.
  bool uses(int device) const;
  // Keeps this thread's calls from spoiling a graph that another is capturing.
  void spare_captures() const;

  // A child that is forked from now on cannot use the driver.
  static void note_initialised();
  // The driver itself tells only of primary contexts.
  static void note_context_on(std::uint32_t device);
  static void after_fork();

 private:
  void* library_ = nullptr;
  int version_ = 0;
  decltype(&cuDeviceGetCount) device_count_ = nullptr;
  decltype(&cuDevicePrimaryCtxGetState) context_state_ = nullptr;
};

}  // namespace contprof::cuda
