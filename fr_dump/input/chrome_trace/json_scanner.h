// A Scanner reads JSON as profilers write it.
// Libraries refuse a whole file for one NaN, trailing comma, missing
// value, control character, invalid byte or unescaped quote, all of which torch.profiler has
// written, and most turn times into doubles. Hence a scanner of our own. It reads valid JSON as
// any parser does, copies nothing, and leaves numbers and escapes to json_values.h.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "fr_dump/input/chrome_trace/record.h"

namespace contprof::chrome_trace {

// With kLoose, a quote ends a string only if what follows it makes sense.
enum class Quotes : std::uint8_t { kStrict, kLoose };

struct Value {
  // A word is whatever has no quotes: 1.5, true, NaN.
  enum class Kind : std::uint8_t { kMissing, kWord, kString, kArray, kObject };

  Kind kind = Kind::kMissing;
  Quotes quotes = Quotes::kStrict;
  bool is_plain = true;  // ASCII, with no backslash
  std::string_view raw;  // without a string's quotes

  explicit operator bool() const { return kind != Kind::kMissing; }
};

// Each function that returns false has found something else, or has run out of text.
class Scanner {
 public:
  enum class Place : std::uint8_t { kMember, kItem, kEventName };

  Scanner(std::string_view text, Quotes quotes)
      : at_(text.data()), end_(text.data() + text.size()), quotes_(quotes) {}

  const char* position() const { return at_; }
  bool ran_out() const { return at_ == end_; }

  // The next character but for white space, or 0 at the end.
  char peek() {
    while (at_ != end_ && is_space(*at_)) ++at_;
    return at_ != end_ ? *at_ : '\0';
  }
  bool take(char expected) {
    if (peek() != expected) return false;
    ++at_;
    return true;
  }
  // With its colon.
  bool key(Value& key) { return peek() == '"' && strict_string(key) && take(':'); }
  // Throws BadTrace if it nests too deeply.
  bool value(Value& value, Place place);

  // `take_value` is given each key, and scans the value that follows.
  template <typename TakeValue>
  bool members(TakeValue take_value) {
    return list('{', '}', [&] {
      Value name;
      return key(name) && take_value(name);
    });
  }
  template <typename TakeItem>
  bool list(char open, char close, TakeItem take_item) {
    if (!take(open)) return false;
    if (++depth_ > kDeepestJson) refuse_depth();
    for (;;) {
      while (take(',')) continue;
      if (take(close)) break;
      if (!take_item() || (peek() != ',' && peek() != close)) return false;
    }
    --depth_;
    return true;
  }

  static bool is_space(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }

 private:
  [[noreturn]] static void refuse_depth();
  bool strict_string(Value& value);
  bool loose_string(Value& value, Place place);
  bool word(Value& value);

  const char* at_;
  const char* end_;
  Quotes quotes_;
  int depth_ = 0;
};

// Whether the Trace Event Format gives events a field of this name.
bool is_event_key(std::string_view key);

// These do nothing for a value of another kind.
template <typename Visit>
void for_each_member(const Value& object, Visit visit) {
  if (object.kind != Value::Kind::kObject) return;
  Scanner scanner(object.raw, object.quotes);
  scanner.members([&](const Value& key) {
    Value value;
    if (!scanner.value(value, Scanner::Place::kMember)) return false;
    visit(key, value);
    return true;
  });
}

template <typename Visit>
void for_each_item(const Value& array, Visit visit) {
  if (array.kind != Value::Kind::kArray) return;
  Scanner scanner(array.raw, array.quotes);
  scanner.list('[', ']', [&] {
    Value item;
    if (!scanner.value(item, Scanner::Place::kItem)) return false;
    visit(item);
    return true;
  });
}

// What a scanned value means. A number may be in quotes.
// Valid UTF-8, in `space` unless the value is plain. Arrays and objects give compact JSON, and
// null gives nothing.
std::string_view text_of(const Value& value, std::string& space);
// The same, trimmed, and cut to the length of a label.
std::string label_of(const Value& value);

// The number times 10^`decimals`, rounded to the nearest. A double would be off by up to 125 ns
// for microseconds since the epoch.
std::optional<std::int64_t> scaled(std::string_view number, int decimals);
inline std::optional<std::int64_t> integer_of(const Value& value) { return scaled(value.raw, 0); }
// Only if it is written as one.
std::optional<std::int64_t> plain_integer(std::string_view number);
// Also NaN and the infinities.
std::optional<double> real_of(const Value& value);

Value member_of(const Value& object, std::string_view key);

}  // namespace contprof::chrome_trace
