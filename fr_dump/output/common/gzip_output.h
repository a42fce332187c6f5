#pragma once

#include <memory>

#include "dump/output.h"

namespace contprof {

// What is gzipped already, as a pprof profile is, passes through.
std::unique_ptr<Output> gzipped(std::unique_ptr<Output> output);

}  // namespace contprof
