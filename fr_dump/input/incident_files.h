#pragma once

#include <string>
#include <vector>

namespace contprof {

// The other dumps in this dump's folder that belong to its incident, by name.
std::vector<std::string> rest_of_incident(const std::string& dump);

}  // namespace contprof
