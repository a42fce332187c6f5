// Listens to torch's CPU allocator. Its reports to the profiler would do, but asking for those
// makes it warn about every block that is older than the request.
#pragma once

#include <cstdint>

namespace contprof {

// Called on the allocating thread. A free is negative, and is told only if its allocation was.
using AllocationListener = void (*)(std::int64_t bytes);

// Null to stop. False if this torch's allocator cannot be heard. Callers take turns.
bool listen_to_cpu_allocator(AllocationListener listener);

}  // namespace contprof
