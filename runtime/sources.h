#pragma once

#include <vector>

#include "recorder/source.h"
#include "runtime/options.h"

namespace contprof {

// Every source there is, in the order in which they start.
const std::vector<Source*>& all_sources();
// While it is stopped.
void configure_source(Source& source, const Options& options);
bool affects_source(const Source& source, const Options& before, const Options& after);

}  // namespace contprof
