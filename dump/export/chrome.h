#pragma once

#include <memory>

#include "dump/output.h"
#include "dump/recording.h"

namespace contprof {

// Chrome's trace event JSON, with the categories and argument names of torch.profiler's.
std::unique_ptr<EventSink> make_chrome_exporter(Output& output);

}  // namespace contprof
