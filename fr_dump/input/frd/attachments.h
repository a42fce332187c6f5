#pragma once

#include <string>

namespace contprof::frd {

// The content of one of a dump's attachments. Throws std::runtime_error, which names those that
// there are.
std::string read_attachment(const std::string& path, const std::string& name);

}  // namespace contprof::frd
