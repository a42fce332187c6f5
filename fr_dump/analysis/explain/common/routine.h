// These word a rank's evaluation or checkpoint as routine, and not as a fault.
#pragma once

#include "fr_dump/analysis/explain/common/explanation.h"

namespace contprof::explain {

// "evaluating" or "saving a checkpoint", if the main thread did that for most of this time.
// Otherwise it is empty.
std::string_view routine_work_during(Recording& process, Period time);

inline constexpr std::string_view kRoutineAdvice =
    "this is routine unless it takes longer than it should; contprof.expect_slow() around it keeps "
    "the rules quiet";

}  // namespace contprof::explain
