#pragma once

#include <span>
#include <string>

#include "fr_dump/model/recording.h"
#include "fr_dump/select/criteria.h"

namespace contprof::selecting {

// For a selection that matches nothing: the threads, categories or names that would match.
std::string what_there_is(std::span<Process> processes, Criteria& criteria);

}  // namespace contprof::selecting
