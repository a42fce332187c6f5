#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "dump/rank_status/digest.h"

namespace contprof {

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
