// Opens what -o names.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "dump/output.h"

namespace contprof::cli {

// Refuses to replace an input. An unfinished file is removed, also on Ctrl-C.
std::unique_ptr<Output> open_output(const std::string& name,
                                    const std::vector<std::string>& inputs);

}  // namespace contprof::cli
