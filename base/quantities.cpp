#include "base/quantities.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <initializer_list>
#include <vector>

#include "base/text.h"

namespace contprof {
namespace {

struct Term {
  double value = 0;
  std::string unit;
};

bool is_letter(char c) { return (c >= 'a' && c <= 'z') || c == '%'; }

bool is_any_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

// Empty unless all of the text is numbers, each with an optional unit.
std::vector<Term> terms_of(std::string_view raw) {
  std::string cleaned = replacing(replacing(normalized(raw), "\u00b5", "u"), "\u03bc", "u");
  std::erase(cleaned, '_');
  std::vector<Term> terms;
  for (std::string_view text = cleaned; !text.empty(); text = trimmed(text)) {
    Term& term = terms.emplace_back();
    const auto [end, error] = std::from_chars(text.begin(), text.end(), term.value);
    if (error != std::errc() || !std::isfinite(term.value) || term.value < 0) return {};
    text = trimmed({end, text.end()});
    term.unit.assign(text.begin(), std::find_if_not(text.begin(), text.end(), is_letter));
    text.remove_prefix(term.unit.size());
  }
  return terms;
}

std::optional<double> seconds_in(std::string_view unit) {
  if (unit == "ns") return 1e-9;
  if (is_any_of(unit, {"us", "usec", "microsecond", "microseconds"})) return 1e-6;
  if (is_any_of(unit, {"ms", "msec", "millisecond", "milliseconds"})) return 1e-3;
  if (is_any_of(unit, {"s", "sec", "secs", "second", "seconds"})) return 1;
  if (is_any_of(unit, {"m", "min", "mins", "minute", "minutes"})) return 60;
  if (is_any_of(unit, {"h", "hr", "hrs", "hour", "hours"})) return 3600;
  if (is_any_of(unit, {"d", "day", "days"})) return 86400;
  return std::nullopt;
}

}  // namespace

std::string normalized(std::string_view text) {
  // These spaces come from pasting out of a document.
  std::string plain = replacing(replacing(text, "\u00a0", " "), "\u202f", " ");
  text = trimmed(plain);
  if (text.size() >= 2 && text.front() == text.back() && (text[0] == '"' || text[0] == '\'')) {
    text = trimmed(text.substr(1, text.size() - 2));
  }
  std::string lower(text);
  for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c | ' ') : c;
  return lower;
}

std::optional<double> parse_number(std::string_view text, std::string_view unit) {
  const std::vector<Term> terms = terms_of(text);
  if (terms.size() != 1 || !is_any_of(terms[0].unit, {"", unit})) return std::nullopt;
  return terms[0].value;
}

std::optional<double> parse_bytes(std::string_view text, double kilobyte) {
  const std::vector<Term> terms = terms_of(text);
  if (terms.size() != 1) return std::nullopt;
  const auto& [value, unit] = terms[0];
  if (is_any_of(unit, {"", "b", "byte", "bytes"})) return value;
  const std::size_t power = std::string_view("kmgt").find(unit[0]);
  if (power == std::string_view::npos || !is_any_of(unit.substr(1), {"", "b", "i", "ib"})) {
    return std::nullopt;
  }
  return value * std::pow(unit.substr(1) == "b" ? kilobyte : 1024, static_cast<double>(power + 1));
}

std::optional<double> parse_seconds(std::string_view text, double bare_unit_s) {
  const std::vector<Term> terms = terms_of(text);
  if (terms.empty()) return std::nullopt;
  if (terms.size() == 1 && terms[0].unit.empty()) return terms[0].value * bare_unit_s;
  double seconds = 0;
  for (const Term& term : terms) {
    const std::optional<double> unit = seconds_in(term.unit);
    if (!unit) return std::nullopt;
    seconds += term.value * *unit;
  }
  return seconds;
}

std::optional<bool> parse_flag(std::string_view text) {
  const std::string word = normalized(text);
  if (is_any_of(word, {"1", "true", "yes", "on"})) return true;
  if (is_any_of(word, {"", "0", "false", "no", "off", "none"})) return false;
  return std::nullopt;
}

}  // namespace contprof
