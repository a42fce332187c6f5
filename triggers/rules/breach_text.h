#pragma once

#include "dump/events.h"
#include "triggers/rules/incidents.h"

namespace contprof {

// Sets the trigger's subject, counts and reason.
void describe_breach(const Incident& incident, const WallClock& clock, Trigger& trigger);

}  // namespace contprof
