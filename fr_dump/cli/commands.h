// What fr-dump can do with recordings. Each has a file of its own.
#pragma once

#include <string>
#include <vector>

#include "fr_dump/cli/arguments.h"

namespace contprof::cli {

// `paths` are files, as resolve_inputs() gives them.
void summarise(const std::vector<std::string>& paths, const Arguments& arguments);
void convert(const std::vector<std::string>& paths, const Arguments& arguments);
void convert_per_rank(const std::vector<std::string>& paths, const Arguments& arguments);
void open_in_viewer(const std::vector<std::string>& paths, const Arguments& arguments);
void compare(const std::vector<std::string>& before, const std::vector<std::string>& after,
             const Arguments& arguments);
void extract_attachment(const Arguments& arguments);

}  // namespace contprof::cli
