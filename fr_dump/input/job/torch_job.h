// This makes a RankSet of the dumps of torch's flight recorder. They name no incident and no job,
// so those that are given are taken to belong together.
#pragma once

#include "fr_dump/input/flight_recorder/torch_dump.h"
#include "fr_dump/input/job/rank_set.h"

namespace contprof {

// Takes one dump of each rank, and completes each from what the others show.
RankSet ranks_of_torch_dumps(const std::vector<flight_recorder::TorchDump>& dumps);

}  // namespace contprof
