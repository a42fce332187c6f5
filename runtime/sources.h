#pragma once

#include <vector>

#include "recorder/source.h"
#include "runtime/options.h"

namespace contprof {

// Every source there is, in the order in which they start.
const std::vector<Source*>& all_sources();
void configure_sources(const Options& options);

}  // namespace contprof
