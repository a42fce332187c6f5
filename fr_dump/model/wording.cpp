#include "fr_dump/model/wording.h"

#include <algorithm>

#include "fr_dump/analysis/summary/kept_frames.h"

namespace contprof {

std::string counted(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string ranks_text(std::vector<std::uint32_t> ranks) {
  constexpr std::size_t kMostParts = 6;
  std::sort(ranks.begin(), ranks.end());
  ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
  std::vector<std::string> parts;
  std::size_t at = 0;
  while (at < ranks.size() && parts.size() < kMostParts) {
    std::size_t last = at;
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    if (last < at + 2) last = at;
    parts.push_back(std::to_string(ranks[at]) + (last > at ? fmt::format("-{}", ranks[last]) : ""));
    at = last + 1;
  }
  if (at < ranks.size()) parts.push_back(fmt::format("{} more", ranks.size() - at));
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  for (std::size_t i = 0; i < parts.size(); ++i) {
    text += (i == 0 ? "" : i + 1 == parts.size() ? " and " : ", ") + parts[i];
  }
  return text;
}

std::string ranks_who(const std::vector<std::uint32_t>& ranks, std::string_view one,
                      std::string_view several) {
  return fmt::format("{} {}", ranks_text(ranks), ranks.size() == 1 ? one : several);
}

std::string code_text(const CodeLine& at) {
  return fmt::format("{}, {}:{}", short_text(at.function), short_text(base_name(at.file)), at.line);
}

std::string signature_text(const Signature& what) {
  if (what.bytes == 0) return what.kind;
  return what.kind + " of " + counted(what.bytes, "byte") +
         (what.dtype.empty() ? "" : " of " + what.dtype);
}

std::string stay_text(const RankDigest& rank) {
  if (!rank.stuck) return "there is no Python stack to say where it is";
  const StuckFrame& stay = *rank.stuck;
  if (rank.is_dead()) {
    return "it was last in " + code_text(stay.at) +
           (stay.ms >= 1000 ? ", for " + format_ms(stay.ms) : "");
  }
  return fmt::format("for {} it has been {}in {}{}", format_ms(stay.ms),
                     stay.is_moving ? "looping " : "", code_text(stay.at),
                     stay.holds_gil ? ", holding the GIL" : "");
}

}  // namespace contprof
