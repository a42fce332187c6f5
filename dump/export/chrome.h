#pragma once

#include <span>

#include "dump/output.h"
#include "dump/process.h"

namespace contprof {

// Chrome's trace event JSON, with the categories and argument names of torch.profiler's.
void write_chrome(std::span<Process> processes, Output& output);

}  // namespace contprof
