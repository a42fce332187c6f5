// What traces and tables call an event.
#pragma once

#include <string>
#include <string_view>

#include "recorder/event.h"

namespace contprof {

std::string_view trace_category(const Event& event);
// `made` holds the name if the event does not.
std::string_view trace_name(const Event& event, std::string& made);

}  // namespace contprof
