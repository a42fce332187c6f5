#pragma once

#include <optional>

#include "recorder/ring/control_block.h"

namespace contprof {

// This process's rank, as torchrun, Slurm or an MPI launcher gives it. Nothing in a job of one.
std::optional<Placing> placing_from_environment();

}  // namespace contprof
