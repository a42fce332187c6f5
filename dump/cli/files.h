// Opens what the command line names.
#pragma once

#include <memory>
#include <string>

#include "dump/frd/reader.h"
#include "dump/output.h"

namespace contprof::cli {

// The file that INPUT stands for.
std::string resolve_input(const std::string& input);
std::unique_ptr<frd::Reader> open_dump(const std::string& path);
// Refuses to replace `input`. An unfinished file is removed, also on Ctrl-C.
std::unique_ptr<Output> open_output(const std::string& name, const std::string& input);

}  // namespace contprof::cli
