// Leaves only the shares that are faults of their own.
#pragma once

#include "fr_dump/analysis/explain/slow_span/examination.h"

namespace contprof::causes {

// Adds to a share the time that it cost in other ways.
void absorb_side_effects(Examination& found);
void drop_small_shares(Examination& found);

}  // namespace contprof::causes
