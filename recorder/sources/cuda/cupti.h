// Cupti holds CUPTI's functions, which are loaded at run time. One build serves every version from
// 12.4 to 13.x.
#pragma once

#include <cupti_activity.h>
#include <cupti_version.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace contprof::cuda {

// Keeps the first failure of several calls.
struct FirstFailure {
  CUptiResult result = CUPTI_SUCCESS;

  void operator+=(CUptiResult next) {
    if (result == CUPTI_SUCCESS) result = next;
  }
};

struct Cupti {
  // Values of `version`.
  static constexpr std::uint32_t kCuda12_6 = 24;
  static constexpr std::uint32_t kCuda12_9 = 27;
  static constexpr std::uint32_t kCuda13_0_1 = 130'001;

  // The copy that the process has loaded, or null.
  static void* loaded_library();
  // Loads the newest that the driver can run. Only if there is no loaded_library(): two
  // copies would fight over the driver.
  static void* load_library(const std::vector<std::string>& folders, int driver_major);
  // Call it only once a driver is known to be there. Without one, some versions crash.
  static std::optional<Cupti> bind(void* library, std::string& why_not);

  // Before 12.9, CUPTI can crash if it asks for a buffer and gets none.
  bool survives_refusal() const { return version >= kCuda12_9; }
  // Before 13.0 Update 1, switching kernels off can deadlock.
  bool is_safe_to_switch() const { return version >= kCuda13_0_1; }
  // Before 12.6, starting again after cuptiFinalize can crash a program that has graphs.
  bool is_safe_to_finalize() const { return version >= kCuda12_6; }
  std::string describe(CUptiResult result) const;

  std::uint32_t version = 0;
  decltype(&cuptiGetResultString) result_string = nullptr;
  decltype(&cuptiSubscribe) subscribe = nullptr;
  decltype(&cuptiUnsubscribe) unsubscribe = nullptr;
  decltype(&cuptiFinalize) finalize = nullptr;
  decltype(&cuptiEnableCallback) enable_callback = nullptr;
  decltype(&cuptiGetCallbackName) callback_name = nullptr;
  decltype(&cuptiGetDeviceId) device_id = nullptr;
  decltype(&cuptiGetContextId) context_id = nullptr;
  decltype(&cuptiGetGraphNodeId) graph_node_id = nullptr;
  decltype(&cuptiGetThreadIdType) get_thread_id_type = nullptr;
  decltype(&cuptiSetThreadIdType) set_thread_id_type = nullptr;
  decltype(&cuptiGetTimestamp) timestamp = nullptr;
  decltype(&cuptiActivityRegisterCallbacks) register_buffers = nullptr;
  decltype(&cuptiActivityGetAttribute) get_attribute = nullptr;
  decltype(&cuptiActivitySetAttribute) set_attribute = nullptr;
  decltype(&cuptiActivityEnable) enable = nullptr;
  decltype(&cuptiActivityDisable) disable = nullptr;
  decltype(&cuptiActivityFlushAll) flush_all = nullptr;
  decltype(&cuptiActivityGetNextRecord) next_record = nullptr;
  decltype(&cuptiActivityGetNumDroppedRecords) dropped_records = nullptr;
  // Null before 12.5.
  CUptiResult (*enable_runtime_call)(CUpti_CallbackId, std::uint8_t) = nullptr;
  CUptiResult (*enable_driver_call)(CUpti_CallbackId, std::uint8_t) = nullptr;
  // Null before 12.8.
  CUptiResult (*enable_all_syncs)(std::uint8_t) = nullptr;
};

}  // namespace contprof::cuda
