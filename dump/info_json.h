// What scripts see of a recording's description, in stats(), summaries and traces alike.
#pragma once

#include "dump/json.h"
#include "dump/recording.h"

namespace contprof {

// Each adds fields to the open object.
void add_fields(Json& json, const Trigger& trigger);
void add_fields(Json& json, const Coverage& coverage);
void add_fields(Json& json, const RecordingInfo& info);

}  // namespace contprof
