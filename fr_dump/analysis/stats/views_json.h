// The views as JSON, for the report and the summary alike. Each adds fields to the open object.
#pragma once

#include "fr_dump/analysis/stats/bounded_json.h"
#include "fr_dump/analysis/stats/views.h"

namespace contprof::views {

// Times are given in ms after `origin_ns`.
void add_trend(BoundedJson& json, const Trend& trend, std::int64_t origin_ns);
void add_step_time(BoundedJson& json, const StepTime& time);
void add_gpu(BoundedJson& json, const Views& views, std::size_t most_rows);
void add_operators(BoundedJson& json, const Views& views, std::size_t most_rows);
void add_views(BoundedJson& json, const Views& views, std::int64_t origin_ns);

}  // namespace contprof::views
