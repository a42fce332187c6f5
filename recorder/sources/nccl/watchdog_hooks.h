// The two ways into torch's watchdog, restated so that the build needs nothing of torch's.
// Both report to WatchdogSource, and neither can be undone.
#pragma once

#include <typeinfo>

namespace contprof::nccl {

// A counter picks its listeners at its first use, which for this one is the failure. False if
// torch has no wait counters.
bool listen_to_wait_counter();

bool has_abort_hooks();
// That of c10d::Backend. Null unless has_abort_hooks().
const std::type_info* backend_type();
// `backend` is of that type, and says that it supports abort hooks.
void add_abort_hook(void* backend);

}  // namespace contprof::nccl
