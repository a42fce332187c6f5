// These choose many ranges of one name, to be explained together.
#pragma once

#include "fr_dump/analysis/explain/slow_span/baseline.h"

namespace contprof::explain {

// The steps, or else the spans that take the most time. Null if there are none.
const Series* main_series(const SpanIndex& index);

// Those that have ended within this time, in order, without the rare pauses.
std::vector<Range> ranges_within(const Series& series, Period time);
// Enough of the last ones for a hundred samples of healthy work.
std::vector<Range> last_few(std::vector<Range> ranges);
double mean_ms(std::span<const Range> ranges);

// Each range of the group is set against those of `before` that are nearest in size. `group` must
// not be empty.
SlowSpan group_with_baseline(const Series& series, std::vector<Range> group,
                             const std::vector<Range>& before);

}  // namespace contprof::explain
