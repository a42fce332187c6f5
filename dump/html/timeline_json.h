#pragma once

#include "dump/views/bounded_json.h"
#include "dump/views/timeline.h"

namespace contprof::html {

// Adds the heaviest slices that fit to the open object. Times are in ns after `origin_ns`.
void add_timeline(views::BoundedJson& json, const views::Timeline& timeline,
                  std::int64_t origin_ns);

}  // namespace contprof::html
