// As much of ATen/record_function.h as an observer needs, restated so that neither torch's
// headers nor its libraries are needed at build time. Nothing here relies on the offsets
// of a RecordFunction's fields, which vary with the version and the string ABI.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>

namespace contprof::torch_abi {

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

struct Callback {
  ContextPointer (*start)(const RecordFunction&) = nullptr;
  void (*end)(const RecordFunction&, ObserverContext*) = nullptr;
  double sampling_probability = 1;
  std::array<bool, kScopeCount> scopes{};
  bool needs_inputs = false;
  // needs_outputs, needs_ids, and room for a later torch to read false.
  std::array<bool, 29> other_flags{};
};

using CallbackHandle = std::uint64_t;

struct Api {
  CallbackHandle (*add_global_callback)(Callback);
  void (*remove_callback)(CallbackHandle);
  void (*disable_callback)(CallbackHandle);
  void (*reenable_callback)(CallbackHandle);
  bool (*has_global_callbacks)();
  const char* (*name)(const RecordFunction*);
  bool (*is_async)(const RecordFunction*);
};

inline constexpr const char* kLibrary = "libtorch_cpu.so";

// The libtorch_cpu that the process has loaded, or null. Never loads one.
void* loaded_library();
std::optional<Api> find_api(void* library);

}  // namespace contprof::torch_abi
