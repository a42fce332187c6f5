// An imported trace has Python calls in place of samples. This makes the one from the other.
#pragma once

#include "fr_dump/analysis/explain/slow_span/scene.h"

namespace contprof::causes {

void add_samples_from_calls(Stacks& stacks, std::uint32_t tid, Thread& thread);

}  // namespace contprof::causes
