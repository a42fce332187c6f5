#include "fr_dump/output/tables/row.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "base/text.h"

namespace contprof::tables {
namespace {

// Some spreadsheets skip spaces, and some take the full-width forms of these signs too. Skipping
// apostrophes as well means that a reader can always undo the guard.
bool looks_like_formula(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" '"), text.size()));
  if (text.empty()) return false;
  if (std::string_view("=+-@\t\r\n").find(text.front()) != std::string_view::npos) return true;
  constexpr std::array<std::string_view, 4> kFullWidth{"\uff1d", "\uff0b", "\uff0d", "\uff20"};
  return std::find(kFullWidth.begin(), kFullWidth.end(), text.substr(0, 3)) != kFullWidth.end();
}

// Where the list separator is a semicolon, spreadsheets split at those, and some at tabs.
bool needs_quotes(char c) {
  return c == ',' || c == '"' || c == ';' || c == '\t' || c == '\r' || c == '\n';
}

}  // namespace

void Row::set_real(Column column, std::optional<double> real) {
  if (!real || std::isnan(*real)) return clear(column);
  filled(column).real = *real;
}

void Row::set_text(Column column, std::string_view text) {
  unsigned bits = 0;
  for (const char c : text) bits |= static_cast<unsigned char>(c);
  if (bits >= 0x80) text = owned_[index_of(column)] = valid_utf8(text);
  // SQLite takes a null pointer for NULL.
  filled(column).text = text.empty() ? "" : text;
}

void Row::set_text_of(Column column, std::int64_t number) {
  filled(column).text = owned_[index_of(column)] = std::to_string(number);
}

void append_csv_text(std::string& out, std::string_view text, Quotes quotes) {
  const bool is_quoted = quotes == Quotes::kAlways || text.empty() ||
                         std::any_of(text.begin(), text.end(), needs_quotes);
  if (is_quoted) out += '"';
  if (looks_like_formula(text)) out += '\'';
  for (;;) {
    const std::size_t plain =
        std::find_if(text.begin(), text.end(), [](char c) { return c == '"' || c == '\0'; }) -
        text.begin();
    out.append(text.data(), plain);
    if (plain == text.size()) break;
    // pandas would drop what follows a NUL, and other readers refuse the file.
    out += text[plain] == '"' ? "\"\"" : "\ufffd";
    text.remove_prefix(plain + 1);
  }
  if (is_quoted) out += '"';
}

void append_decimal(std::string& out, std::int64_t number) {
  std::array<char, 20> digits{};
  out.append(digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr);
}

}  // namespace contprof::tables
