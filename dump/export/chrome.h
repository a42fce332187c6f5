#pragma once

#include "dump/output.h"
#include "dump/recording.h"

namespace contprof {

// Chrome's trace event JSON, with the categories and argument names of torch.profiler's.
void write_chrome(EventSource& source, Output& output);

}  // namespace contprof
