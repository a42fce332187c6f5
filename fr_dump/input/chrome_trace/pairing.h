// Makes one range of a `B` and its `E`, or of a `b` and its `e`.
#pragma once

#include <cstdint>

#include "fr_dump/input/chrome_trace/sorter.h"

namespace contprof::kineto {

Sorter::Key by_time_of_edge(const Head& edge);
// What never ends is unfinished at `end_ns`. Returns how many ends had no beginning.
std::uint64_t pair_edges(Sorter& edges, std::int64_t end_ns, std::size_t most_bytes,
                         const RecordVisitor& emit);

}  // namespace contprof::kineto
