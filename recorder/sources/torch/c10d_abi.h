// This restates as much of torch.distributed's C++ as it takes to follow a call, without its
// headers. Virtual functions are found by looking for exported symbols in exported tables, so their
// order may change between versions. Tensors are read through torch's stable C interface. Only the
// start of ivalue::Future is restated.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace contprof::torch {

inline constexpr std::size_t kBackendSlots = 512;
inline constexpr std::size_t kWorkSlots = 64;

// Stands for an intrusive_ptr, which is returned through memory. It owns nothing.
struct Reference {
  void* target = nullptr;

  Reference() = default;
  Reference(const Reference& other)
      : target(other.target) {}  // NOLINT(modernize-use-equals-default)
  Reference& operator=(const Reference&) = default;
};

enum class Payload : std::uint8_t { kNone, kTensor, kList, kListOfLists };

// A virtual function of c10d::Backend. Each argument is a pointer or an integer.
struct BackendMethod {
  std::string_view kind;
  std::array<const char*, 2> names;  // mangled; some have been renamed
  const char* parameters;            // mangled
  std::size_t arguments;
  Payload payload;
  std::size_t payload_at;
  bool has_peer = false;  // as its second argument
};

// clang-format off
inline constexpr std::array kMethods{
    BackendMethod{"broadcast", {"9broadcast"}, "RSt6vectorIN2at6TensorESaIS3_EERKNS_16BroadcastOptionsE", 2, Payload::kList, 0},
    BackendMethod{"all_reduce", {"9allreduce"}, "RSt6vectorIN2at6TensorESaIS3_EERKNS_16AllreduceOptionsE", 2, Payload::kList, 0},
    BackendMethod{"all_reduce", {"16allreduce_sparse"}, "RSt6vectorIN2at6TensorESaIS3_EERKNS_16AllreduceOptionsE", 2, Payload::kList, 0},
    BackendMethod{"all_reduce", {"19allreduce_coalesced"}, "RSt6vectorIN2at6TensorESaIS3_EERKNS_25AllreduceCoalescedOptionsE", 2, Payload::kList, 0},
    BackendMethod{"reduce", {"6reduce"}, "RSt6vectorIN2at6TensorESaIS3_EERKNS_13ReduceOptionsE", 2, Payload::kList, 0},
    BackendMethod{"all_gather", {"9allgather"}, "RSt6vectorIS1_IN2at6TensorESaIS3_EESaIS5_EERS5_RKNS_16AllgatherOptionsE", 3, Payload::kList, 1},
    BackendMethod{"all_gather", {"17all_gather_single", "15_allgather_base"}, "RN2at6TensorES3_RKNS_16AllgatherOptionsE", 3, Payload::kTensor, 1},
    BackendMethod{"all_gather", {"19allgather_coalesced"}, "RSt6vectorIS1_IN2at6TensorESaIS3_EESaIS5_EERS5_RKNS_16AllgatherOptionsE", 3, Payload::kList, 1},
    BackendMethod{"all_gather", {"27all_gather_single_coalesced", "31allgather_into_tensor_coalesced"}, "RSt6vectorIN2at6TensorESaIS3_EES6_RKNS_16AllgatherOptionsE", 3, Payload::kList, 1},
    BackendMethod{"gather", {"6gather"}, "RSt6vectorIS1_IN2at6TensorESaIS3_EESaIS5_EERS5_RKNS_13GatherOptionsE", 3, Payload::kList, 1},
    // Only the root has an input, so this is the size of each rank's share.
    BackendMethod{"scatter", {"7scatter"}, "RSt6vectorIN2at6TensorESaIS3_EERS1_IS5_SaIS5_EERKNS_14ScatterOptionsE", 3, Payload::kList, 0},
    BackendMethod{"reduce_scatter", {"14reduce_scatter"}, "RSt6vectorIN2at6TensorESaIS3_EERS1_IS5_SaIS5_EERKNS_20ReduceScatterOptionsE", 3, Payload::kListOfLists, 1},
    BackendMethod{"reduce_scatter", {"21reduce_scatter_single", "20_reduce_scatter_base"}, "RN2at6TensorES3_RKNS_20ReduceScatterOptionsE", 3, Payload::kTensor, 1},
    BackendMethod{"reduce_scatter", {"31reduce_scatter_single_coalesced", "31reduce_scatter_tensor_coalesced"}, "RSt6vectorIN2at6TensorESaIS3_EES6_RKNS_20ReduceScatterOptionsE", 3, Payload::kList, 1},
    BackendMethod{"all_to_all", {"17all_to_all_single", "13alltoall_base"}, "RN2at6TensorES3_RSt6vectorIlSaIlEES7_RKNS_15AllToAllOptionsE", 5, Payload::kTensor, 1},
    BackendMethod{"all_to_all", {"8alltoall"}, "RSt6vectorIN2at6TensorESaIS3_EES6_RKNS_15AllToAllOptionsE", 3, Payload::kList, 1},
    BackendMethod{"barrier", {"7barrier"}, "RKNS_14BarrierOptionsE", 1, Payload::kNone, 0},
    BackendMethod{"send", {"4send"}, "RSt6vectorIN2at6TensorESaIS3_EEii", 3, Payload::kList, 0, true},
    BackendMethod{"recv", {"4recv"}, "RSt6vectorIN2at6TensorESaIS3_EEii", 3, Payload::kList, 0, true},
    BackendMethod{"recv", {"13recvAnysource"}, "RSt6vectorIN2at6TensorESaIS3_EEi", 2, Payload::kList, 0},
    BackendMethod{"gather", {"13gather_single", "18gather_into_tensor"}, "RN2at6TensorES3_RKNS_13GatherOptionsE", 3, Payload::kTensor, 1},
};
// clang-format on

// Places in virtual tables. 0, which is a destructor's, if this torch lacks the function.
struct VirtualSlots {
  std::array<std::size_t, kMethods.size()> methods{};
  std::size_t monitored_barrier = 0;
  std::size_t sequence_number = 0;
  std::size_t start_coalescing = 0;
  std::size_t end_coalescing = 0;
  // Of c10d::Work.
  std::size_t wait = 0;
  std::size_t get_future = 0;
  std::size_t get_future_result = 0;
};

// Looks into the loaded torch. Returns what is missing, or empty text, and only then may the
// functions below be called.
std::string load_c10d();
const VirtualSlots& virtual_slots();

struct PayloadSize {
  std::uint64_t bytes = 0;
  std::string_view dtype;  // of the first tensor
  int device = -1;         // its index, if it has one
};
PayloadSize size_of(Payload payload, const void* argument);

struct CudaStream {
  int device;
  void* handle;

  // Whether it may be recording a graph, whose calls run only later.
  bool may_be_capturing() const;
};
// torch's current CUDA stream, if it has one. A device of -1 is that of the current context.
std::optional<CudaStream> current_stream(int device);
// The same as asking that stream, but it also answers where there is no NVIDIA driver.
bool may_be_capturing(int device);

struct WorkResult {
  bool failed = false;
  bool is_timeout = false;  // or a lost peer
  std::string error;
};
WorkResult result_of(const std::exception& error);

// Called on the thread that learns of the end, or destroyed uncalled if nobody ever does.
using OnWorkDone = std::function<void(const WorkResult&)>;
// These are false if the work cannot tell. The first is for work that Gloo's threads carry out,
// and the second for work whose backend watches the device.
bool when_gloo_is_done(void* work, const OnWorkDone& on_done);
bool when_result_is_known(void* work, const OnWorkDone& on_done);

}  // namespace contprof::torch
