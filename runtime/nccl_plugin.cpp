// NCCL's way in, for both libcontprof.so and the Python module. It takes the newest that it knows.
#include "recorder/sources/nccl/plugin_source.h"

extern "C" {
// NOLINTBEGIN(readability-identifier-naming)
__attribute__((visibility("default"))) auto ncclProfiler_v5 = contprof::nccl::kProfiler;
__attribute__((visibility("default"))) auto ncclProfiler_v6 = contprof::nccl::kProfiler;
__attribute__((visibility("default"))) auto ncclProfiler_v7 = contprof::nccl::kProfiler;
// NOLINTEND(readability-identifier-naming)
}
