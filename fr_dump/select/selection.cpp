#include "fr_dump/select/selection.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/quantities.h"
#include "base/text.h"
#include "dump/dump_folder.h"
#include "fr_dump/select/time_range.h"

namespace contprof::select {
namespace {

std::string without_padding(std::string_view text) {
  constexpr std::string_view kPadding = " \t\r\n\"'";
  text.remove_prefix(std::min(text.find_first_not_of(kPadding), text.size()));
  return std::string(text.substr(0, text.find_last_not_of(kPadding) + 1));
}

std::string as_flag_if_given(std::string_view flag, const std::optional<std::string>& value) {
  return value ? as_flags(flag, {&*value, 1}) : "";
}

void refuse_blank(const std::string& flag, std::span<const std::string> values) {
  for (const std::string& value : values) {
    if (value.find_first_not_of(" \t\r\n") != std::string::npos) continue;
    throw BadSelection(flag + " is empty; give it a value, or leave it out");
  }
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

std::vector<RankRange> parse_ranks_flag(std::span<const std::string> lists) {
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
      is_valid = is_valid && read_digits(word.substr(0, dash), range.first) &&
                 read_digits(word.substr(dash + 1), range.last) && range.first <= range.last;
    }
    if (!is_valid) {
      throw BadSelection("--rank takes ranks such as 3, 0,2 or 0-7, not '" + list + "'");
    }
  }
  return ranks;
}

std::int64_t parse_duration_flag(std::string_view flag, std::string_view text, bool needs_unit) {
  const bool is_bare = parse_number(text).has_value();
  const std::optional<double> seconds = parse_seconds(text);
  if (!seconds || (needs_unit && is_bare && *seconds != 0)) {
    throw BadSelection(fmt::format(
        "{} takes a duration with its unit, such as 50us, 1.5ms or 2s, not '{}'", flag, text));
  }
  return bounded_ns(*seconds);
}

std::uint64_t parse_size_flag(std::string_view flag, std::string_view text) {
  // A limit of 25 MB can mean either, and the smaller fits both.
  const std::optional<double> bytes = parse_bytes(text, /*kilobyte=*/1000);
  if (!bytes || *bytes < 1) {
    throw BadSelection(
        fmt::format("{} takes a size such as 200MB or 1.5GiB, not '{}'", flag, text));
  }
  return static_cast<std::uint64_t>(std::llround(std::min(*bytes, 1e18)));
}

std::string as_flags(std::string_view flag, std::span<const std::string> values) {
  std::string text;
  for (const std::string& value : values) text += fmt::format(" {} {}", flag, shell_quoted(value));
  return text;
}

void Selection::check() const {
  around_ns();
  min_duration_ns();
  parse_ranks_flag(ranks);
  refuse_blank("--thread", threads);
  refuse_blank("--name", names);
  if (request) refuse_blank("--request", {&*request, 1});
  if (!categories.empty() && words_in(categories).empty()) {
    throw BadSelection("--category takes categories such as op,span or kernel");
  }
}

std::int64_t Selection::around_ns() const {
  return around ? parse_duration_flag("--around", *around, /*needs_unit=*/false) : 0;
}

// A bare 5 could as well be us or ms as seconds.
std::int64_t Selection::min_duration_ns() const {
  return min_duration ? parse_duration_flag("--min-duration", *min_duration, /*needs_unit=*/true)
                      : 0;
}

std::string Selection::filter_flags() const {
  return as_flags("--thread", threads) + as_flags("--category", categories) +
         as_flags("--name", names) + as_flag_if_given("--min-duration", min_duration);
}

std::string Selection::flags() const {
  return as_flag_if_given("--around", around) + as_flag_if_given("--request", request) +
         as_flags("--rank", ranks) + filter_flags();
}

}  // namespace contprof::select
