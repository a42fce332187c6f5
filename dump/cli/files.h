// Opens what the command line names.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "dump/output.h"

namespace contprof::cli {

std::string default_dump_folder();
// The files that the INPUTs stand for, each once. A folder with both dumps and a stream stands for
// the stream if `prefers_stream`.
std::vector<std::string> resolve_inputs(std::vector<std::string> inputs, bool prefers_stream);
// Refuses to replace an input. An unfinished file is removed, also on Ctrl-C.
std::unique_ptr<Output> open_output(const std::string& name,
                                    const std::vector<std::string>& inputs);

}  // namespace contprof::cli
