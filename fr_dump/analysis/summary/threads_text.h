#pragma once

#include "fr_dump/analysis/page.h"
#include "fr_dump/analysis/summary/summary.h"

namespace contprof {

void add_exceptions(Page& page, const Summary& summary);
// One line for each group of threads, so that the stuck lines fit on the first screen.
void add_thread_list(Page& page, const Summary& summary);
void add_thread_stacks(Page& page, const Summary& summary);

}  // namespace contprof
