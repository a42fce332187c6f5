// What NCCL calls. Every function succeeds, as NCCL would log a failure or drop the plugin.
#pragma once

#include "recorder/nccl/abi.h"

namespace contprof::nccl {

int init_v4(void** context, int* mask, const char* name, std::uint64_t hash, int nodes, int ranks,
            int rank, void* logger) noexcept;
int init_v5(void** context, std::uint64_t hash, int* mask, const char* name, int nodes, int ranks,
            int rank, void* logger) noexcept;
template <typename Type>
int start_event(void* context, void** handle, Description<Type>* description) noexcept;
int stop_event(void* handle) noexcept;
inline int record_state(void* /*handle*/, int /*state*/, void* /*arguments*/) noexcept { return 0; }
int finalize(void* context) noexcept;

inline constexpr ProfilerV4 kProfilerV4{"contprof", init_v4,      start_event<std::uint8_t>,
                                        stop_event, record_state, finalize};
inline constexpr ProfilerV5 kProfilerV5{"contprof", init_v5,      start_event<std::uint64_t>,
                                        stop_event, record_state, finalize};

// Their locks may be held by threads that the child lacks.
void abandon_communicators_after_fork();

}  // namespace contprof::nccl
