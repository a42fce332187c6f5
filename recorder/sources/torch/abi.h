// This restates as much of ATen/record_function.h as an observer needs, so that neither torch's
// headers nor its libraries are needed at build time. Nothing here relies on the offsets of a
// RecordFunction's fields, which vary with the version and the string ABI.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>

#include "base/dynamic_library.h"

namespace contprof::torch {

struct RecordFunction;
// A RecordFunction is longer than this, and has its name or its schema within it.
inline constexpr std::size_t kBytesThatHoldTheName = 256;

// Torch owns what a start callback returns, and deletes it through its virtual destructor.
// In the Itanium C++ ABI that takes the first two slots of the virtual table. Two functions
// that do nothing stand in for it, so contexts can be static and ops allocate nothing.
class ObserverContext {
 public:
  virtual void destroy() {}
  virtual void destroy_and_free() {}
};

struct KeepContext {
  void operator()(ObserverContext* /*context*/) const {}
};
using ContextPointer = std::unique_ptr<ObserverContext, KeepContext>;

inline constexpr std::size_t kScopeCount = 10;
inline constexpr std::size_t kUserScope = 7;

struct RecordFunctionCallback {
  ContextPointer (*start)(const RecordFunction&) = nullptr;
  void (*end)(const RecordFunction&, ObserverContext*) = nullptr;
  double sampling_probability = 1;
  std::array<bool, kScopeCount> scopes{};
  bool needs_inputs = false;
  // needs_outputs, needs_ids, and room for a later torch to read false.
  std::array<bool, 29> other_flags{};
};

using CallbackHandle = std::uint64_t;

struct RecordFunctionApi {
  CallbackHandle (*add_global_callback)(RecordFunctionCallback);
  void (*remove_callback)(CallbackHandle);
  void (*disable_callback)(CallbackHandle);
  void (*reenable_callback)(CallbackHandle);
  bool (*has_global_callbacks)();
  const char* (*name)(const RecordFunction*);
  bool (*is_async)(const RecordFunction*);
};

inline constexpr const char* kLibrary = "libtorch_cpu.so";

// The libtorch_cpu that the process has loaded, or null. Never loads one.
void* loaded_libtorch();
std::optional<RecordFunctionApi> find_api(void* library);

// Finds a function of the CUDA driver, without loading that. A backend that uses the GPU has
// loaded it by its first call.
template <typename Function>
bool find_in_loaded_driver(const char* name, Function*& function) {
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  return driver != nullptr && find_symbol(driver, name, function);
}

}  // namespace contprof::torch
