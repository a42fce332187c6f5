// Finds what the command line names.
#pragma once

#include <stdexcept>
#include <string>
#include <vector>

#include "fr_dump/cli/output_file.h"

namespace contprof::cli {

struct NothingInFolder : std::runtime_error {
  using std::runtime_error::runtime_error;
};

std::string default_dump_folder();
// The files that the INPUTs stand for, each once. A folder with both dumps and a stream stands for
// the stream if `prefers_stream`.
std::vector<std::string> resolve_inputs(std::vector<std::string> inputs, bool prefers_stream);

}  // namespace contprof::cli
