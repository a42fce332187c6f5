#include "fr_dump/select/flag_values.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/quantities.h"
#include "base/text.h"
#include "fr_dump/select/time_flag.h"

namespace contprof::selecting {
namespace {

std::string replacing(std::string text, std::string_view old, std::string_view with) {
  for (std::size_t at = 0; (at = text.find(old, at)) != std::string::npos;) {
    text.replace(at, old.size(), with);
  }
  return text;
}

std::string without_padding(std::string_view text) {
  constexpr std::string_view kPadding = " \t\r\n\"'";
  text.remove_prefix(std::min(text.find_first_not_of(kPadding), text.size()));
  return std::string(text.substr(0, text.find_last_not_of(kPadding) + 1));
}

bool read_rank(std::string_view text, std::uint32_t& rank) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), rank);
  return error == std::errc() && end == text.end();
}

}  // namespace

std::vector<std::string> names_in(std::string_view list) {
  std::vector<std::string> names;
  int depth = 0;
  std::size_t from = 0;
  for (std::size_t at = 0; at <= list.size(); ++at) {
    const char c = at < list.size() ? list[at] : ',';
    if (c == '<' || c == '(' || c == '[') ++depth;
    if (c == '>' || c == ')' || c == ']') depth = std::max(depth - 1, 0);
    if (c != ',' || (depth != 0 && at < list.size())) continue;
    std::string name = without_padding(list.substr(from, at - from));
    if (!name.empty()) names.push_back(std::move(name));
    from = at + 1;
  }
  return names;
}

std::vector<std::string> words_in(std::span<const std::string> lists) {
  constexpr std::string_view kBetween = " \t\r\n,;|[](){}\"'";
  std::vector<std::string> words;
  for (const std::string& list : lists) {
    const std::string text = normalized(list);
    for (std::size_t at = 0; (at = text.find_first_not_of(kBetween, at)) != std::string::npos;) {
      words.push_back(text.substr(at, text.find_first_of(kBetween, at) - at));
      at += words.back().size();
    }
  }
  return words;
}

std::vector<RankRange> typed_ranks(std::span<const std::string> lists) {
  std::vector<RankRange> ranks;
  for (const std::string& list : lists) {
    std::string text = normalized(list);
    for (const std::string_view word : {"ranks", "rank-", "rank"}) text = replacing(text, word, "");
    for (const std::string_view dash : {"\u2013", "\u2212", "..", " -", "- "}) {
      text = replacing(text, dash, "-");
    }
    const std::vector<std::string> words = words_in({&text, 1});
    bool is_valid = !words.empty();
    for (const std::string_view word : words) {
      RankRange& range = ranks.emplace_back();
      const std::size_t dash = word.find('-');
      is_valid = is_valid && read_rank(word.substr(0, dash), range.first) &&
                 read_rank(word.substr(dash + 1), range.last) && range.first <= range.last;
    }
    if (!is_valid) {
      throw BadSelection("--rank takes ranks such as 3, 0,2 or 0-7, not '" + list + "'");
    }
  }
  return ranks;
}

std::int64_t typed_duration_ns(std::string_view flag, std::string_view text, bool needs_unit) {
  const std::string plain = replacing(replacing(normalized(text), "\u00b5", "u"), "\u03bc", "u");
  const std::optional<double> ns = parse_number(plain, "ns");
  const bool is_bare = parse_number(plain).has_value();
  const std::optional<double> seconds = ns && !is_bare ? *ns / 1e9 : parse_seconds(plain);
  if (!seconds || (needs_unit && is_bare && *seconds != 0)) {
    throw BadSelection(fmt::format(
        "{} takes a duration with its unit, such as 50us, 1.5ms or 2s, not '{}'", flag, text));
  }
  return bounded_ns(*seconds);
}

std::uint64_t typed_size(std::string_view flag, std::string_view text) {
  std::optional<double> bytes = parse_bytes(text);
  if (!bytes || *bytes < 1) {
    throw BadSelection(
        fmt::format("{} takes a size such as 200MB or 1.5GiB, not '{}'", flag, text));
  }
  // A limit of 25 MB can mean either, and the smaller fits both.
  const std::string plain = normalized(text);
  const std::size_t power =
      std::string_view("kmgt").find(plain[plain.size() > 1 ? plain.size() - 2 : 0]);
  if (plain.ends_with('b') && power != std::string_view::npos) {
    *bytes *= std::pow(1000.0 / 1024, static_cast<double>(power + 1));
  }
  return static_cast<std::uint64_t>(std::llround(std::min(*bytes, 1e18)));
}

std::string as_flags(std::string_view flag, std::span<const std::string> values) {
  std::string text;
  for (const std::string& value : values) text += fmt::format(" {} {}", flag, shell_quoted(value));
  return text;
}

std::string listed(std::span<const std::string> items, std::size_t most) {
  constexpr std::size_t kLongest = 80;
  std::string text;
  for (const std::string& item : items.first(std::min(most, items.size()))) {
    text.append(text.empty() ? "" : ", ").append(cut_utf8(item, kLongest));
    if (item.size() > kLongest) text += "...";
  }
  if (items.size() > most) text += fmt::format(" and {} more", items.size() - most);
  return items.empty() ? "none" : text;
}

}  // namespace contprof::selecting
