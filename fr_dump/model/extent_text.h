#pragma once

#include <string>

#include "dump/json.h"
#include "fr_dump/model/coverage.h"

namespace contprof {

// "2026-03-04 03:12:30.250 UTC", which --since takes. It has more digits where it needs them.
std::string exact_time(std::int64_t ns);
// The same to the millisecond, for a pair of times.
std::string period_text(const Period& time);

// The summary's lines on which parts of the range are held.
std::string extent_text(const Extent& extent);
void add_fields(Json& json, const Extent& extent);

}  // namespace contprof
