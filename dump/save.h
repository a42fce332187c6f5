#pragma once

#include <sys/types.h>

#include <string>

#include "dump/events.h"

namespace contprof {

// Writes a dump that appears at `path` only once it is complete, and makes its folder.
// `observer` gets the events too. Throws std::system_error.
void save_dump(EventSource& source, const std::string& path, mode_t mode,
               EventSink* observer = nullptr);

}  // namespace contprof
