#pragma once

#include "dump/recording.h"
#include "triggers/incidents.h"

namespace contprof {

// Sets the trigger's subject, counts and reason.
void describe_breach(const Incident& incident, const WallClock& clock, Trigger& trigger);

}  // namespace contprof
