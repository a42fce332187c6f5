#pragma once

#include <string>

namespace contprof::cli {

// A line on stderr.
void tell(const std::string& message);

}  // namespace contprof::cli
