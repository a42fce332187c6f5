#pragma once

#include <string>
#include <vector>

namespace contprof::cli {

// --list: the rings of this machine, and the dumps in these folders.
std::string list_rings_and_dumps(std::vector<std::string> dump_folders, const std::string& ring_dir,
                                 bool as_json);

}  // namespace contprof::cli
