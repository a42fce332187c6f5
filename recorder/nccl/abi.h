// As much of NCCL's profiler interface as the plugin needs. NCCL installs no header for it.
// Versions 4 (NCCL 2.27) to 7 (2.31) agree on the fields that are read here. Version 3 does not
// say on how many channels a call runs, so it cannot tell when the last has finished.
#pragma once

#include <cstddef>
#include <cstdint>

namespace contprof::nccl {

// Each is both a type of event and its bit in the mask of wanted events.
inline constexpr int kCollectiveEvent = 1 << 1;
inline constexpr int kPointToPointEvent = 1 << 2;
inline constexpr int kKernelChannelEvent = 1 << 6;
inline constexpr int kCopyEngineEvent = 1 << 12;  // from version 6

struct CollectiveFields {
  std::uint64_t number_among_its_function;
  const char* function;
  const void* input;
  void* output;
  std::size_t count;
  int root;
  const char* type;
  std::uint8_t channels;
};

struct PointToPointFields {
  const char* function;
  void* buffer;
  const char* type;
  std::size_t count;
  int peer;
  std::uint8_t channels;
};

// The type is one byte in version 4, and eight from then on.
template <typename Type>
struct Description {
  Type type;
  void* parent;
  int rank;
  union {
    CollectiveFields collective;
    PointToPointFields point_to_point;
  };
};

template <typename Init, typename Type>
struct Profiler {
  const char* name;
  Init* init;
  int (*start_event)(void* context, void** handle, Description<Type>* description);
  int (*stop_event)(void* handle);
  int (*record_state)(void* handle, int state, void* arguments);
  int (*finalize)(void* context);
};

using ProfilerV4 = Profiler<int(void** context, int* mask, const char* name, std::uint64_t hash,
                                int nodes, int ranks, int rank, void* logger),
                            std::uint8_t>;
using ProfilerV5 = Profiler<int(void** context, std::uint64_t hash, int* mask, const char* name,
                                int nodes, int ranks, int rank, void* logger),
                            std::uint64_t>;

}  // namespace contprof::nccl
