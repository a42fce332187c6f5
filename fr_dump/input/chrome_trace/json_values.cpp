#include <charconv>
#include <limits>

#include "base/text.h"
#include "dump/json.h"
#include "fr_dump/input/chrome_trace/json_scanner.h"

namespace contprof::chrome_trace {
namespace {

constexpr bool is_high_surrogate(char32_t unit) { return unit >= 0xd800 && unit < 0xdc00; }
constexpr bool is_low_surrogate(char32_t unit) { return unit >= 0xdc00 && unit < 0xe000; }
constexpr char32_t from_surrogates(char32_t high, char32_t low) {
  return 0x10000 + ((high - 0xd800) << 10) + (low - 0xdc00);
}

bool is_digit(char c) { return c >= '0' && c <= '9'; }

template <typename Number, typename... Base>
std::optional<Number> whole_text_as(std::string_view text, Base... base) {
  Number number{};
  const char* const end = text.data() + text.size();
  const auto result = std::from_chars(text.data(), end, number, base...);
  return result.ec == std::errc() && result.ptr == end ? std::optional(number) : std::nullopt;
}

// The code unit of a \uXXXX at the front.
std::optional<char32_t> escaped_unit(std::string_view text) {
  if (text.size() < 6 || !text.starts_with("\\u")) return std::nullopt;
  return whole_text_as<std::uint16_t>(text.substr(2, 4), 16);
}

// False if its writer cannot have escaped it.
bool unescape(std::string_view text, std::string& out) {
  constexpr std::string_view kLetters = "\"\\/bfnrt";
  constexpr std::string_view kMeanings = "\"\\/\b\f\n\r\t";
  while (!text.empty()) {
    if (text.front() == '"') return false;
    if (text.front() != '\\') {
      out += text.front();
      text.remove_prefix(1);
    } else if (const std::optional<char32_t> unit = escaped_unit(text)) {
      text.remove_prefix(6);
      const char32_t next = escaped_unit(text).value_or(0);
      const bool is_pair = is_high_surrogate(*unit) && is_low_surrogate(next);
      if (is_pair) text.remove_prefix(6);
      append_utf8(out, is_pair ? from_surrogates(*unit, next) : *unit);
    } else {
      const std::size_t letter = text.size() > 1 ? kLetters.find(text[1]) : kLetters.npos;
      if (letter == kLetters.npos) return false;
      out += kMeanings[letter];
      text.remove_prefix(2);
    }
  }
  return true;
}

void write_scalar(const Value& value, Json& json) {
  std::string space;
  const std::string_view word = value.kind == Value::Kind::kWord ? value.raw : "";
  if (const std::optional<std::int64_t> integer = plain_integer(word)) {
    json.value(*integer);
  } else if (const std::optional<double> real = whole_text_as<double>(word)) {
    json.value(*real);
  } else if (word == "true" || word == "false" || word == "null" || !value) {
    json.raw(value ? word : "null");
  } else {
    json.value(text_of(value, space));
  }
}

// One scanner goes through all levels, so that depth costs nothing.
bool write_compact(Scanner& scanner, Scanner::Place place, Json& json) {
  const char first = scanner.peek();
  if (first != '[' && first != '{') {
    Value value;
    const bool is_read = scanner.value(value, place);
    write_scalar(value, json);
    return is_read;
  }
  std::string space;
  const auto write_item = [&] { return write_compact(scanner, Scanner::Place::kItem, json); };
  const auto write_member = [&](const Value& key) {
    return write_compact(scanner, Scanner::Place::kMember, json.key(text_of(key, space)));
  };
  json.open(first);
  const bool is_read =
      first == '[' ? scanner.list('[', ']', write_item) : scanner.members(write_member);
  json.close(first == '[' ? ']' : '}');
  return is_read;
}

}  // namespace

std::string_view text_of(const Value& value, std::string& space) {
  if (value.is_plain) return value.raw;
  space.clear();
  if (value.kind == Value::Kind::kArray || value.kind == Value::Kind::kObject) {
    Json json(space);
    Scanner scanner(value.raw, value.quotes);
    write_compact(scanner, Scanner::Place::kItem, json);
  } else if (value.kind == Value::Kind::kString || value.raw != "null") {
    if (!unescape(value.raw, space)) space = value.raw;
    space = valid_utf8(space);
  }
  return space;
}

std::string label_of(const Value& value) {
  std::string space;
  return std::string(cut_utf8(trimmed(text_of(value, space)), kLongestLabel));
}

std::optional<std::int64_t> scaled(std::string_view number, int decimals) {
  number = trimmed(number);
  const bool is_negative = number.starts_with('-');
  if (is_negative || number.starts_with('+')) number.remove_prefix(1);
  const auto take_digits = [&number] {
    std::size_t count = 0;
    while (count < number.size() && is_digit(number[count])) ++count;
    const std::string_view digits = number.substr(0, count);
    number.remove_prefix(count);
    return digits;
  };
  const std::string_view whole = take_digits();
  std::string_view fraction;
  if (number.starts_with('.')) {
    number.remove_prefix(1);
    fraction = take_digits();
  }
  if (whole.empty() && fraction.empty()) return std::nullopt;
  std::int64_t kept = std::ssize(whole) + decimals;  // how many digits are before the new point
  if (!number.empty()) {
    if (number.front() != 'e' && number.front() != 'E') return std::nullopt;
    number.remove_prefix(number.substr(1).starts_with('+') ? 2 : 1);
    const std::optional<std::int16_t> exponent = whole_text_as<std::int16_t>(number);
    if (!exponent) return std::nullopt;
    kept += *exponent;
  }

  const std::int64_t count = std::ssize(whole) + std::ssize(fraction);
  const auto digit = [&](std::int64_t i) {
    if (i < 0 || i >= count) return 0;
    return (i < std::ssize(whole) ? whole[i] : fraction[i - std::ssize(whole)]) - '0';
  };
  std::int64_t result = 0;
  for (std::int64_t i = 0; i < kept && (i < count || result != 0); ++i) {
    if (result >= std::numeric_limits<std::int64_t>::max() / 10) return std::nullopt;
    result = 10 * result + digit(i);
  }
  if (digit(kept) >= 5) ++result;
  return is_negative ? -result : result;
}

std::optional<std::int64_t> plain_integer(std::string_view number) {
  return whole_text_as<std::int64_t>(number);
}

std::optional<double> real_of(const Value& value) {
  return whole_text_as<double>(trimmed(value.raw));
}

Value member_of(const Value& object, std::string_view key) {
  Value found;
  for_each_member(object, [&](const Value& name, const Value& value) {
    if (name.raw == key) found = value;
  });
  return found;
}

}  // namespace contprof::chrome_trace
