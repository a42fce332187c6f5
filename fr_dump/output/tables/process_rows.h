// The rows that describe a process, as opposed to its events.
#pragma once

#include <cstdint>

#include "dump/events.h"
#include "fr_dump/output/tables/row.h"

namespace contprof::tables {

// Those of `processes`, `threads` and `losses`. The row already says which process it is, and has
// what only its events can tell.
void write_process_rows(const RecordingInfo& info, std::int64_t shift_ns, Row& row, RowSink& sink);

}  // namespace contprof::tables
