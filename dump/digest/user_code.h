#pragma once

#include <string_view>

namespace contprof {

// 0 for the user's code, 1 for an installed package, 2 for torch, Python itself and launchers.
int distance_from_user(std::string_view file);

}  // namespace contprof
