#pragma once

#include <memory>

#include "dump/output.h"

namespace contprof {

std::unique_ptr<Output> gzipped(std::unique_ptr<Output> output);

}  // namespace contprof
