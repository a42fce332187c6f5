// This restates as much of NCCL's profiler interface as the plugin needs. NCCL installs no header
// for it. Versions 5 (NCCL 2.28) to 7 (2.31) agree on the fields that are read here. Earlier ones
// do not say when a call is captured in a graph, after which their reports cannot be trusted.
#pragma once

#include <cstddef>
#include <cstdint>

namespace contprof::nccl {

// Each is both a type of event and its bit in the mask of wanted events.
inline constexpr int kCollectiveEvent = 1 << 1;
inline constexpr int kPointToPointEvent = 1 << 2;
inline constexpr int kKernelChannelEvent = 1 << 6;
inline constexpr int kCollectiveApiEvent = 1 << 9;
inline constexpr int kPointToPointApiEvent = 1 << 10;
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

struct CollectiveApiFields {
  const char* function;
  std::size_t count;
  const char* type;
  int root;
  void* stream;
  bool is_captured;
};

struct PointToPointApiFields {
  const char* function;
  std::size_t count;
  const char* type;
  void* stream;
  bool is_captured;
};

struct Description {
  std::uint64_t type;
  void* parent;
  int rank;
  union {
    CollectiveFields collective;
    PointToPointFields point_to_point;
    CollectiveApiFields collective_api;
    PointToPointApiFields point_to_point_api;
  };
};

struct Profiler {
  const char* name;
  int (*init)(void** context, std::uint64_t hash, int* mask, const char* name, int nodes, int ranks,
              int rank, void* logger);
  int (*start_event)(void* context, void** handle, Description* description);
  int (*stop_event)(void* handle);
  int (*record_state)(void* handle, int state, void* arguments);
  int (*finalize)(void* context);
};

}  // namespace contprof::nccl
