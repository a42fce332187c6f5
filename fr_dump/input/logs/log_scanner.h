#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace contprof {

using DigestVisitor = std::function<void(std::string_view text)>;

// Finds the digests in a log of any size, as a collector left it. `visit` gets each from its
// opening brace on, unwrapped, though it may be cut. "-" is stdin. Throws std::runtime_error.
void scan_log(const std::string& path, const DigestVisitor& visit);

}  // namespace contprof
