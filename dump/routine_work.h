// These tell from a stack whether a training job is evaluating or saving, which is meant to be
// slow.
#pragma once

#include <cstdint>
#include <span>

#include "recorder/event.h"

namespace contprof {

enum class RoutineWork : std::uint8_t { kNone, kEvaluation, kCheckpoint };

// It goes by the names of functions, and by the libraries that write checkpoints.
RoutineWork routine_work_in(std::span<const Frame> stack);

}  // namespace contprof
