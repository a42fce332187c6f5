#include "recorder/sources/cuda/cupti.h"

#include <array>

#include "base/dynamic_library.h"

namespace contprof::cuda {
namespace {

constexpr std::array kMajorVersions{13, 12};
constexpr std::uint32_t kOldestVersion = 22;     // 12.4
constexpr std::uint32_t kFirstTooNew = 140'000;  // its records may be laid out differently

std::string file_name(int major) { return "libcupti.so." + std::to_string(major); }

}  // namespace

void* Cupti::loaded_library() {
  // Others too, so that bind() can refuse them instead of a second copy being loaded.
  for (const std::string& name : {file_name(13), file_name(12), file_name(14),
                                  std::string("libcupti.so.11.8"), std::string("libcupti.so")}) {
    if (void* library = dlopen(name.c_str(), RTLD_LAZY | RTLD_NOLOAD)) return library;
  }
  return nullptr;
}

void* Cupti::load_library(const std::vector<std::string>& folders, int driver_major) {
  for (const int major : kMajorVersions) {
    if (major > driver_major) continue;
    for (const std::string& folder : folders) {
      const std::string path = (folder.empty() ? "" : folder + "/") + file_name(major);
      if (void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL)) return library;
    }
  }
  return nullptr;
}

std::optional<Cupti> Cupti::bind(void* library, std::string& why_not) {
  Cupti cupti;
  const char* missing = nullptr;
  const auto need = [&](const char* name, auto& function) {
    if (!find_symbol(library, name, function)) missing = name;
  };
  decltype(&cuptiGetVersion) get_version = nullptr;
  need("cuptiGetVersion", get_version);
  need("cuptiGetResultString", cupti.result_string);
  need("cuptiSubscribe", cupti.subscribe);
  need("cuptiUnsubscribe", cupti.unsubscribe);
  need("cuptiFinalize", cupti.finalize);
  need("cuptiEnableCallback", cupti.enable_callback);
  need("cuptiGetCallbackName", cupti.callback_name);
  need("cuptiGetDeviceId", cupti.device_id);
  need("cuptiGetContextId", cupti.context_id);
  need("cuptiGetGraphNodeId", cupti.graph_node_id);
  need("cuptiGetThreadIdType", cupti.get_thread_id_type);
  need("cuptiSetThreadIdType", cupti.set_thread_id_type);
  need("cuptiGetTimestamp", cupti.timestamp);
  need("cuptiActivityRegisterCallbacks", cupti.register_buffers);
  need("cuptiActivityGetAttribute", cupti.get_attribute);
  need("cuptiActivitySetAttribute", cupti.set_attribute);
  need("cuptiActivityEnable", cupti.enable);
  need("cuptiActivityDisable", cupti.disable);
  need("cuptiActivityFlushAll", cupti.flush_all);
  need("cuptiActivityGetNextRecord", cupti.next_record);
  need("cuptiActivityGetNumDroppedRecords", cupti.dropped_records);
  if (!find_symbol(library, "cuptiActivityEnableRuntimeApi", cupti.enable_runtime_call) ||
      !find_symbol(library, "cuptiActivityEnableDriverApi", cupti.enable_driver_call)) {
    cupti.enable_runtime_call = cupti.enable_driver_call = nullptr;
  }
  find_symbol(library, "cuptiActivityEnableAllSyncRecords", cupti.enable_all_syncs);

  if (missing != nullptr) {
    why_not = std::string("this CUPTI lacks ") + missing + "; use CUDA 12.4 to 13.x";
  } else if (const CUptiResult result = get_version(&cupti.version); result != CUPTI_SUCCESS) {
    why_not = "CUPTI does not work with this driver: error " + std::to_string(result);
  } else if (cupti.version < kOldestVersion || cupti.version >= kFirstTooNew) {
    why_not = "CUPTI's interface has version " + std::to_string(cupti.version) +
              ", and contprof knows those of CUDA 12.4 to 13.x";
  } else {
    return cupti;
  }
  return std::nullopt;
}

std::string Cupti::describe(CUptiResult result) const {
  const char* text = nullptr;
  const bool known = result_string(result, &text) == CUPTI_SUCCESS && text != nullptr;
  return known ? text : "error " + std::to_string(result);
}

}  // namespace contprof::cuda
