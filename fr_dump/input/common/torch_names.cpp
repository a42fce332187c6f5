#include "fr_dump/input/common/torch_names.h"

#include <algorithm>
#include <cctype>
#include <string>

namespace contprof {
namespace {

// The first that a name holds, without capitals and underscores, gives its kind.
constexpr std::array<std::pair<std::string_view, std::string_view>, 13> kKindsByWord{{
    {"barrier", "barrier"},
    {"reducescatter", "reduce_scatter"},
    {"allreduce", "all_reduce"},
    {"allgather", "all_gather"},
    {"alltoall", "all_to_all"},
    {"broadcast", "broadcast"},
    {"sendrecv", "send_recv"},
    {"send", "send"},
    {"recv", "recv"},
    {"reduce", "reduce"},
    {"gather", "gather"},
    {"scatter", "scatter"},
    {"coalesced", "coalesced"},
}};

}  // namespace

std::string_view collective_kind(std::string_view name) {
  constexpr std::size_t kLongestSearched = 200;
  std::string letters;
  for (const char c : name.substr(0, std::min(name.find('('), kLongestSearched))) {
    if (c != '_') letters += static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  }
  for (const auto& [word, kind] : kKindsByWord) {
    if (letters.find(word) != std::string::npos) return kind;
  }
  return "collective";
}

}  // namespace contprof
