#include "recorder/sources/torch/c10d_abi.h"

#include <algorithm>
#include <span>
#include <vector>

#include "base/dynamic_library.h"
#include "recorder/sources/torch/abi.h"
#include "recorder/sources/torch/future_abi.h"
#include "recorder/sources/torch/loaded_driver.h"
#include "recorder/sources/torch/overlay.h"

namespace contprof::c10d_abi {
namespace {

struct TensorType {
  std::string_view name;
  std::uint64_t bytes;
};
// By c10::ScalarType, which only grows at its end. Those that no backend takes have no name.
constexpr auto kTensorTypes = [] {
  std::array<TensorType, 46> types{{{"uint8", 1},
                                    {"int8", 1},
                                    {"int16", 2},
                                    {"int32", 4},
                                    {"int64", 8},
                                    {"float16", 2},
                                    {"float32", 4},
                                    {"float64", 8},
                                    {"complex32", 4},
                                    {"complex64", 8},
                                    {"complex128", 16},
                                    {"bool", 1}}};
  types[15] = {"bfloat16", 2};
  types[23] = {"float8_e5m2", 1};
  types[24] = {"float8_e4m3fn", 1};
  types[25] = {"float8_e5m2fnuz", 1};
  types[26] = {"float8_e4m3fnuz", 1};
  types[27] = {"uint16", 2};
  types[28] = {"uint32", 4};
  types[29] = {"uint64", 8};
  types[44] = {"float8_e8m0fnu", 1};
  types[45] = {"float4_e2m1fn_x2", 1};
  return types;
}();

// Set once, by load().
struct {
  Slots slots;
  const void* gloo_get_future;
  const void* default_get_future_result;
  int (*get_numel)(const void* tensor, std::int64_t* numel);
  int (*get_dtype)(const void* tensor, std::int32_t* dtype);
  int (*get_device)(const void* tensor, std::int32_t* index);
  int (*get_cuda_stream)(std::int32_t device, void** stream);
} loaded{};

// `type` is a class within c10d, and `function` a name and parameters, all mangled.
std::size_t slot_in(void* library, const std::string& type, const std::string& function) {
  if (library == nullptr) return 0;
  const auto* table = static_cast<void**>(dlsym(library, ("_ZTVN4c10d" + type + "E").c_str()));
  const void* address = dlsym(library, ("_ZN4c10d" + type + function).c_str());
  if (table == nullptr || address == nullptr) return 0;
  // A table begins with an offset of 0 and its type. The next 0 is the start of another.
  const std::span all(table + 2, kBackendSlots);
  const std::span own(all.begin(), std::ranges::find(all, nullptr));
  // A linker may give two functions with the same code one address.
  if (std::ranges::count(own, address) != 1) return 0;
  return std::ranges::find(own, address) - own.begin();
}

// A function has the same place in every backend's table.
void find_slots(void* cpu, void* cuda) {
  const auto in_any_backend = [&](const std::string& function) {
    std::size_t slot = slot_in(cpu, "16ProcessGroupGloo", function);
    if (slot == 0) slot = slot_in(cuda, "16ProcessGroupNCCL", function);
    if (slot != 0) return slot;
    // One more namespace moves the references to repeated types up by one.
    std::string deeper = function;
    if (const std::size_t at = deeper.find("ES3_RK"); at != std::string::npos) deeper[at + 2] = '4';
    return slot_in(cuda, "5nccl216ProcessGroupNCCL", deeper);
  };
  Slots& slots = loaded.slots;
  for (std::size_t i = 0; i < kMethods.size(); ++i) {
    for (const char* name : kMethods[i].names) {
      if (name == nullptr || slots.methods[i] != 0) continue;
      slots.methods[i] = in_any_backend(std::string(name) + "E" + kMethods[i].parameters);
    }
  }
  slots.monitored_barrier = in_any_backend("16monitoredBarrierERKNS_14BarrierOptionsEb");
  slots.sequence_number = in_any_backend("25getSequenceNumberForGroupEv");
  slots.start_coalescing = in_any_backend("15startCoalescingEv");
  slots.end_coalescing = in_any_backend("13endCoalescingEv");
  slots.wait = slot_in(cpu, "4Work", "4waitENSt6chrono8durationIlSt5ratioILl1ELl1000EEEE");
  slots.get_future = slot_in(cpu, "4Work", "9getFutureEv");
  slots.get_future_result = slot_in(cpu, "4Work", "15getFutureResultEv");
}

struct DriverCalls {
  int (*device_of_context)(int* device) = nullptr;
  int (*is_capturing)(void* stream, int* status) = nullptr;
};

const DriverCalls& driver_calls() {
  static const DriverCalls found = [] {
    DriverCalls calls;
    find_in_loaded_driver("cuCtxGetDevice", calls.device_of_context);
    find_in_loaded_driver("cuStreamIsCapturing", calls.is_capturing);
    return calls;
  }();
  return found;
}

void add_size(Size& size, Payload payload, const void* argument) {
  using Tensor = const void*;
  if (payload == Payload::kListOfLists) {
    for (const auto& list : *static_cast<const std::vector<std::vector<Tensor>>*>(argument)) {
      add_size(size, Payload::kList, &list);
    }
  } else if (payload == Payload::kList) {
    for (const Tensor& tensor : *static_cast<const std::vector<Tensor>*>(argument)) {
      add_size(size, Payload::kTensor, static_cast<const void*>(&tensor));
    }
  } else if (payload == Payload::kTensor) {
    std::int64_t numel = 0;
    std::int32_t dtype = 0;
    if (loaded.get_numel(argument, &numel) != 0 || loaded.get_dtype(argument, &dtype) != 0) return;
    if (static_cast<std::size_t>(dtype) >= kTensorTypes.size()) return;
    size.bytes += numel * kTensorTypes[dtype].bytes;
    if (!size.dtype.empty()) return;
    size.dtype = kTensorTypes[dtype].name;
    loaded.get_device(argument, &size.device);
  }
}

bool follow_future(void* work, std::size_t slot, bool holds_result, const OnDone& on_done) {
  Reference future;
  try {
    future = reinterpret_cast<Reference (*)(void*)>(virtuals_of(work)[slot])(work);
  } catch (const std::exception&) {
    return false;
  }
  return future_abi::add_callback(future.target, [=](const future_abi::Future& done) {
    constexpr std::int64_t kTimedOut = 1;  // c10d::WorkResult
    Result result;
    try {
      if (done.error) std::rethrow_exception(done.error);
    } catch (const std::exception& error) {
      result = result_of(error);
    } catch (...) {
      result.failed = true;
    }
    if (holds_result && !result.failed && done.value != 0) {
      result = {true, true, done.value == kTimedOut ? "timed out" : "communication error"};
    }
    on_done(result);
  });
}

}  // namespace

std::string load() {
  void* cpu = torch_abi::loaded_library();
  if (cpu == nullptr) return "torch is not loaded";
  void* cuda = dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
  find_slots(cpu, cuda);
  loaded.gloo_get_future = dlsym(cpu, "_ZN4c10d16ProcessGroupGloo9AsyncWork9getFutureEv");
  loaded.default_get_future_result = dlsym(cpu, "_ZN4c10d4Work15getFutureResultEv");
  if (cuda != nullptr) {
    find_symbol(cuda, "aoti_torch_get_current_cuda_stream", loaded.get_cuda_stream);
  }
  const Slots& slots = loaded.slots;
  // The last is a newcomer. Without any other, ranks would count different calls.
  const bool complete =
      std::find(slots.methods.begin(), slots.methods.end() - 1, 0) == slots.methods.end() - 1 &&
      slots.wait != 0 && slots.get_future != 0 && slots.sequence_number != 0 &&
      std::max({slots.wait, slots.get_future, slots.get_future_result}) < kWorkSlots &&
      find_symbol(cpu, "aoti_torch_get_numel", loaded.get_numel) &&
      find_symbol(cpu, "aoti_torch_get_device_index", loaded.get_device) &&
      find_symbol(cpu, "aoti_torch_get_dtype", loaded.get_dtype) && future_abi::load(cpu);
  return complete ? "" : "this torch has no process group interface that contprof knows";
}

const Slots& slots() { return loaded.slots; }

Size size_of(Payload payload, const void* argument) {
  Size size;
  add_size(size, payload, argument);
  return size;
}

std::optional<Stream> current_stream(int device) {
  // torch would take -1 too, but may then create a context on a device that is not in use.
  auto* const device_of_context = driver_calls().device_of_context;
  if (device < 0 && (device_of_context == nullptr || device_of_context(&device) != 0))
    return std::nullopt;
  void* stream = nullptr;
  if (loaded.get_cuda_stream == nullptr || loaded.get_cuda_stream(device, &stream) != 0)
    return std::nullopt;
  return Stream{device, stream};
}

bool Stream::may_be_capturing() const {
  auto* const is_capturing = driver_calls().is_capturing;
  int status = 0;
  return is_capturing == nullptr || is_capturing(handle, &status) != 0 || status != 0;
}

bool may_be_capturing(int device) {
  static const bool has_other_gpu = dlopen("libtorch_hip.so", RTLD_LAZY | RTLD_NOLOAD) != nullptr;
  if (driver_calls().is_capturing == nullptr) return has_other_gpu;
  const std::optional<Stream> stream = current_stream(device);
  return !stream || stream->may_be_capturing();
}

Result result_of(const std::exception& error) {
  std::string_view text = error.what();
  const bool is_timeout =
      std::string_view(typeid(error).name()) == "N4gloo11IoExceptionE" ||
      std::ranges::any_of(std::array{"imed out", "Connection ", "to pass monitoredBarrier"},
                          [&](const char* sign) { return text.find(sign) != text.npos; });
  // Without the place in Gloo's source, or torch's backtrace.
  const std::size_t place_ends = text.find("] ");
  if (place_ends != text.npos && text.starts_with('[') && text.find('/') < place_ends) {
    text.remove_prefix(place_ends + 2);
  }
  return {true, is_timeout, std::string(text.substr(0, std::min(text.find('\n'), 200UL)))};
}

bool when_gloo_is_done(void* work, const OnDone& on_done) {
  const std::size_t slot = loaded.slots.get_future;
  return virtuals_of(work)[slot] == loaded.gloo_get_future &&
         follow_future(work, slot, /*holds_result=*/false, on_done);
}

bool when_result_is_known(void* work, const OnDone& on_done) {
  const std::size_t slot = loaded.slots.get_future_result;
  return slot != 0 && virtuals_of(work)[slot] != loaded.default_get_future_result &&
         follow_future(work, slot, /*holds_result=*/true, on_done);
}

}  // namespace contprof::c10d_abi
