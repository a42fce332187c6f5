// The phrases of a verdict.
#pragma once

#include <string>
#include <vector>

#include "dump/rank_status/digest.h"
#include "fr_dump/analysis/page.h"

namespace contprof {

// "1 dump", "3 dumps".
std::string counted(std::size_t count, std::string_view noun);
// "rank 2", "ranks 0, 1 and 3", "ranks 0-6, 8-15 and 900 more".
std::string ranks_text(std::vector<std::uint32_t> ranks);
// The ranks, then the form of the verb that agrees with them.
std::string ranks_who(const std::vector<std::uint32_t>& ranks, std::string_view one,
                      std::string_view several);
// "load_batch, data.py:88".
std::string code_text(const CodeLine& at);
// "all_reduce of 4096 bytes of float32".
std::string signature_text(const Signature& what);
// "for 61 s it has been in load_batch, data.py:88".
std::string stay_text(const RankDigest& rank);

}  // namespace contprof
