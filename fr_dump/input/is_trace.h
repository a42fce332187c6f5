// Tells traces from dumps and logs, by their first bytes.
#pragma once

#include <string>
#include <vector>

namespace contprof {

// Whether it looks like a Chrome trace. "-" is stdin. Nothing is taken from a pipe.
bool is_trace(const std::string& path);
// Whether the importer, rather than the reader of dumps, should read it or say why it cannot.
bool goes_to_importer(const std::string& path);
// Those in the folder or, if it has none, in the folders below it. In order of their names, with
// rank-2 before rank-10.
std::vector<std::string> traces_in(const std::string& folder);

}  // namespace contprof
