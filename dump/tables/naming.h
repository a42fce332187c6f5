// What the Chrome trace calls an event.
#pragma once

#include <string>
#include <string_view>

#include "recorder/event.h"

namespace contprof::tables {

std::string_view category_of(const Event& event);
// `made` holds the name if the event does not.
std::string_view name_of(const Event& event, std::string& made);

}  // namespace contprof::tables
