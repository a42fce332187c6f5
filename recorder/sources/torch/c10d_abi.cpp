#include "recorder/sources/torch/c10d_abi.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <span>
#include <typeinfo>
#include <vector>

#include "base/dynamic_library.h"
#include "base/log.h"
#include "recorder/sources/torch/abi.h"
#include "recorder/sources/torch/overlay.h"

namespace contprof::torch {
namespace {

// Future restates the start of c10::ivalue::Future, whose addCallback() is inline and so cannot be
// called.
struct Future;

struct FutureCallback {
  std::function<void(const Future&)> function;
  bool uses_future = false;  // if true, torch first switches CUDA streams
};

struct Future {
  void* const* virtuals;
  std::atomic<std::uint32_t> references;  // in later versions, the low half of a 64-bit word
  std::uint32_t weak_references;
  std::mutex mutex;
  std::atomic<std::uint8_t> completed;
  std::condition_variable finished;
  std::int64_t value;  // if it is an integer
  std::uint64_t value_tag;
  std::array<void*, 2> type;
  // A std::vector.
  FutureCallback* callbacks_begin;
  FutureCallback* callbacks_end;
  FutureCallback* callbacks_limit;
  std::exception_ptr error;
};

// Torch frees the list of callbacks, and the program may have replaced its allocator.
void* (*torch_new)(std::size_t) = nullptr;
void (*torch_delete)(void*) = nullptr;

bool is_future(const Future& future) {
  const auto* type = static_cast<const std::type_info*>(future.virtuals[-1]);
  return std::string_view(type->name()) == "N3c106ivalue6FutureE" && future.completed.load() <= 1 &&
         future.references.load() != 0 && future.type[0] != nullptr;
}

// The caller holds the future's lock.
bool has_list(const Future& future) {
  constexpr std::uintptr_t kMostBytes = sizeof(FutureCallback) << 10;
  const auto bytes_to = [&](const FutureCallback* place) {
    return reinterpret_cast<std::uintptr_t>(place) -
           reinterpret_cast<std::uintptr_t>(future.callbacks_begin);
  };
  const std::uintptr_t used = bytes_to(future.callbacks_end);
  const std::uintptr_t room = bytes_to(future.callbacks_limit);
  return used <= room && room <= kMostBytes && used % sizeof(FutureCallback) == 0 &&
         room % sizeof(FutureCallback) == 0;
}

// First in line, so that a dump of a failure comes before the program's own callbacks.
void prepend(Future& future, FutureCallback callback) {
  const std::size_t count = future.callbacks_end - future.callbacks_begin + 1;
  auto* list = static_cast<FutureCallback*>(torch_new(count * sizeof(FutureCallback)));
  std::construct_at(list, std::move(callback));
  std::uninitialized_move(future.callbacks_begin, future.callbacks_end, list + 1);
  std::destroy(future.callbacks_begin, future.callbacks_end);
  torch_delete(future.callbacks_begin);
  future.callbacks_begin = list;
  future.callbacks_end = future.callbacks_limit = list + count;
}

// False if the allocator that `library` uses cannot be found.
bool find_torch_allocator(void* library) {
  const auto find_in = [](void* scope) {
    return find_symbol(scope, "_Znwm", torch_new) && find_symbol(scope, "_ZdlPv", torch_delete);
  };
  return find_in(RTLD_DEFAULT) || find_in(library);
}

// Takes over one reference to `future`. Calls `function` at once if it is complete. False if it
// is null, does not look like a Future, or has no other owner who could complete it.
bool add_future_callback(void* future, std::function<void(const Future&)> function) {
  if (future == nullptr) return false;
  Future& known = *static_cast<Future*>(future);
  const auto refuse = [] {
    say_once("the ends of collectives are not recorded: this torch's futures are new to contprof");
    return false;
  };
  if (!is_future(known)) return refuse();
  // The caller has the work, whose own reference keeps the future alive from here on.
  if (known.references.fetch_sub(1) == 1) {
    reinterpret_cast<void (*)(void*)>(known.virtuals[1])(future);
    return false;
  }
  std::unique_lock lock(known.mutex);
  if (known.completed.load() != 0) {
    lock.unlock();
    function(known);
    return true;
  }
  if (!has_list(known)) return refuse();
  prepend(known, {std::move(function)});
  return true;
}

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

// Set once, by load_c10d().
struct {
  VirtualSlots slots;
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
  VirtualSlots& slots = loaded.slots;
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

void add_size(PayloadSize& size, Payload payload, const void* argument) {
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

bool follow_future(void* work, std::size_t slot, bool holds_result, const OnWorkDone& on_done) {
  Reference future;
  try {
    future = reinterpret_cast<Reference (*)(void*)>(virtuals_of(work)[slot])(work);
  } catch (const std::exception&) {
    return false;
  }
  return add_future_callback(future.target, [=](const Future& done) {
    constexpr std::int64_t kTimedOut = 1;  // c10d::WorkResult
    WorkResult result;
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

std::string load_c10d() {
  void* cpu = loaded_libtorch();
  if (cpu == nullptr) return "torch is not loaded";
  void* cuda = dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
  find_slots(cpu, cuda);
  loaded.gloo_get_future = dlsym(cpu, "_ZN4c10d16ProcessGroupGloo9AsyncWork9getFutureEv");
  loaded.default_get_future_result = dlsym(cpu, "_ZN4c10d4Work15getFutureResultEv");
  if (cuda != nullptr) {
    find_symbol(cuda, "aoti_torch_get_current_cuda_stream", loaded.get_cuda_stream);
  }
  const VirtualSlots& slots = loaded.slots;
  // The last is a newcomer. Without any other, ranks would count different calls.
  const bool complete =
      std::find(slots.methods.begin(), slots.methods.end() - 1, 0) == slots.methods.end() - 1 &&
      slots.wait != 0 && slots.get_future != 0 && slots.sequence_number != 0 &&
      std::max({slots.wait, slots.get_future, slots.get_future_result}) < kWorkSlots &&
      find_symbol(cpu, "aoti_torch_get_numel", loaded.get_numel) &&
      find_symbol(cpu, "aoti_torch_get_device_index", loaded.get_device) &&
      find_symbol(cpu, "aoti_torch_get_dtype", loaded.get_dtype) && find_torch_allocator(cpu);
  return complete ? "" : "this torch has no process group interface that contprof knows";
}

const VirtualSlots& virtual_slots() { return loaded.slots; }

PayloadSize size_of(Payload payload, const void* argument) {
  PayloadSize size;
  add_size(size, payload, argument);
  return size;
}

std::optional<CudaStream> current_stream(int device) {
  // torch would take -1 too, but may then create a context on a device that is not in use.
  auto* const device_of_context = driver_calls().device_of_context;
  if (device < 0 && (device_of_context == nullptr || device_of_context(&device) != 0))
    return std::nullopt;
  void* stream = nullptr;
  if (loaded.get_cuda_stream == nullptr || loaded.get_cuda_stream(device, &stream) != 0)
    return std::nullopt;
  return CudaStream{device, stream};
}

bool CudaStream::may_be_capturing() const {
  auto* const is_capturing = driver_calls().is_capturing;
  int status = 0;
  return is_capturing == nullptr || is_capturing(handle, &status) != 0 || status != 0;
}

bool may_be_capturing(int device) {
  static const bool has_other_gpu = dlopen("libtorch_hip.so", RTLD_LAZY | RTLD_NOLOAD) != nullptr;
  if (driver_calls().is_capturing == nullptr) return has_other_gpu;
  const std::optional<CudaStream> stream = current_stream(device);
  return !stream || stream->may_be_capturing();
}

WorkResult result_of(const std::exception& error) {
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

bool when_gloo_is_done(void* work, const OnWorkDone& on_done) {
  const std::size_t slot = loaded.slots.get_future;
  return virtuals_of(work)[slot] == loaded.gloo_get_future &&
         follow_future(work, slot, /*holds_result=*/false, on_done);
}

bool when_result_is_known(void* work, const OnWorkDone& on_done) {
  const std::size_t slot = loaded.slots.get_future_result;
  return slot != 0 && virtuals_of(work)[slot] != loaded.default_get_future_result &&
         follow_future(work, slot, /*holds_result=*/true, on_done);
}

}  // namespace contprof::torch
