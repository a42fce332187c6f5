// These list the sources, and hand each its part of the options.
#pragma once

#include <vector>

#include "recorder/source.h"
#include "runtime/options.h"

namespace contprof {

// Every source there is, in the order in which they start.
const std::vector<Source*>& all_sources();
// The source must be stopped.
void configure_source(Source& source, const Options& options);
bool affects_source(const Source& source, const Options& before, const Options& after);

}  // namespace contprof
