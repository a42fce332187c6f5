// What NCCL calls. Every function succeeds, as NCCL would log a failure or drop the plugin.
#pragma once

#include "recorder/sources/nccl/abi.h"

namespace contprof::nccl {

int init(void** context, std::uint64_t hash, int* mask, const char* name, int nodes, int ranks,
         int rank, void* logger) noexcept;
int start_event(void* context, void** handle, Description* description) noexcept;
int stop_event(void* handle) noexcept;
inline int record_state(void* /*handle*/, int /*state*/, void* /*arguments*/) noexcept { return 0; }
int finalize(void* context) noexcept;

inline constexpr Profiler kProfiler{"contprof", init,         start_event,
                                    stop_event, record_state, finalize};

// Their locks may be held by threads that the child lacks.
void abandon_communicators_after_fork();

}  // namespace contprof::nccl
