// These find and parse the digests that ranks have written to a log.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "dump/rank_status/digest.h"

namespace contprof {

using DigestVisitor = std::function<void(std::string_view text)>;

// Finds the digests in a log of any size, as a collector left it. `visit` gets each from its
// opening brace on, unwrapped, though it may be cut. "-" is stdin. Throws std::runtime_error.
// Returns what made the log end early, if anything did.
std::string scan_log(const std::string& path, const DigestVisitor& visit);

struct ParsedDigest {
  std::optional<RankDigest> digest;
  std::size_t length = 0;  // of its JSON
  bool is_newer = false;
};

// The reverse of digest_line(). Anything may follow the JSON.
ParsedDigest parse_digest(std::string_view text);
// The text of a JSON string whose opening quote is gone, up to its closing one or the end.
std::optional<std::string> unescape_json(std::string_view text);

}  // namespace contprof
