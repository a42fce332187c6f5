// NVTX finds its one tool through the environment, when it is first called.
#pragma once

#include <string>

namespace contprof::nvtx {

// Points NVTX_INJECTION64_PATH at the library that holds this code. Returns why not, or nothing.
std::string claim_injection_path();
// The same for a variable through which another library, the `reader`, finds its one tool.
std::string claim_variable(const char* variable, const std::string& reader);

// The variable's value would make the loader find the library that holds this code.
bool names_this_library(const char* variable);

}  // namespace contprof::nvtx
