#pragma once

#include "fr_dump/analysis/stats/bounded_json.h"
#include "fr_dump/output/html/timeline.h"

namespace contprof::html {

// Adds the heaviest slices that fit to the open object. Times are in ns after `origin_ns`.
void add_timeline(views::BoundedJson& json, const views::Timeline& timeline,
                  std::int64_t origin_ns);

}  // namespace contprof::html
