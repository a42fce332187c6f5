#include "fr_dump/input/chrome_trace/json_scanner.h"

#include <algorithm>
#include <array>
#include <string>

namespace contprof::chrome_trace {
namespace {

constexpr auto kEndsWord = [] {
  std::array<bool, 256> ends{};
  for (std::size_t c = 0; c <= ' '; ++c) ends[c] = true;
  for (const char c : std::string_view(",:\"[]{}")) ends[static_cast<unsigned char>(c)] = true;
  return ends;
}();

constexpr auto kIsPlain = [] {
  std::array<bool, 256> plain{};
  for (std::size_t c = 0; c < 0x80; ++c) plain[c] = c != '"' && c != '\\';
  return plain;
}();

// `rest` follows a quote.
bool can_follow_a_string(std::string_view rest, Scanner::Place place) {
  Scanner next(rest, Quotes::kStrict);
  if (place == Scanner::Place::kItem) return next.take(',') || next.take(']');
  const bool is_name = place == Scanner::Place::kEventName;
  if (next.take(',') && next.peek() == '"') {
    const std::string_view key = rest.substr(next.position() - rest.data() + 1);
    const std::size_t length = key.find('"');
    return length != std::string_view::npos && (!is_name || is_event_key(key.substr(0, length))) &&
           Scanner(key.substr(length + 1), Quotes::kStrict).take(':');
  }
  if (!next.take('}')) return false;
  if (!is_name && (next.take(',') || next.take('}'))) return true;
  next.take(',');
  return next.peek() == '{' || next.peek() == ']' || next.ran_out();
}

// Then a string has lost its end, and must not swallow the next event's beginning.
bool begins_a_field(std::string_view rest) {
  constexpr std::array<std::string_view, 5> kKeys{"ph\"", "ts\"", "dur\"", "pid\"", "tid\""};
  return std::ranges::any_of(kKeys, [rest](std::string_view key) {
    return rest.starts_with(key) && Scanner(rest.substr(key.size()), Quotes::kStrict).take(':');
  });
}

}  // namespace

bool is_event_key(std::string_view key) {
  constexpr std::array<std::string_view, 17> kKeys{"ph",  "cat",  "name",  "pid", "tid",    "ts",
                                                   "dur", "args", "id",    "id2", "s",      "bp",
                                                   "tts", "tdur", "cname", "sf",  "bind_id"};
  return std::ranges::find(kKeys, key) != kKeys.end();
}

void Scanner::refuse_depth() {
  throw BadTrace("its JSON nests more than " + std::to_string(kDeepestJson) +
                 " levels deep, which is the limit; remove that value");
}

bool Scanner::value(Value& value, Place place) {
  const char first = peek();
  if (first == '"') {
    return quotes_ == Quotes::kStrict ? strict_string(value) : loose_string(value, place);
  }
  if (first != '{' && first != '[') {
    value = {};
    return (place != Place::kItem && (first == ',' || first == '}')) || word(value);
  }
  const char* const begin = at_;
  Value inner;
  const bool is_whole =
      first == '{' ? members([&](const Value&) { return this->value(inner, Place::kMember); })
                   : list('[', ']', [&] { return this->value(inner, Place::kItem); });
  value = {first == '{' ? Value::Kind::kObject : Value::Kind::kArray, quotes_, false, {begin, at_}};
  return is_whole;
}

bool Scanner::word(Value& value) {
  const char* end = at_;
  while (end != end_ && !kEndsWord[static_cast<unsigned char>(*end)]) ++end;
  value = {Value::Kind::kWord, quotes_, false, {at_, end}};
  at_ = end;
  return !value.raw.empty();
}

bool Scanner::strict_string(Value& value) {
  const char* const begin = at_ + 1;
  bool is_plain = true;
  for (const char* at = begin; at != end_; ++at) {
    if (kIsPlain[static_cast<unsigned char>(*at)]) continue;
    if (*at == '"') {
      value = {Value::Kind::kString, quotes_, is_plain, {begin, at}};
      at_ = at + 1;
      return true;
    }
    is_plain = false;
    if (*at == '\\' && ++at == end_) break;
  }
  at_ = end_;
  return false;
}

bool Scanner::loose_string(Value& value, Place place) {
  const char* const begin = ++at_;
  while ((at_ = std::find(at_, end_, '"')) != end_) {
    const std::string_view rest(++at_, end_);
    if (can_follow_a_string(rest, place)) {
      value = {Value::Kind::kString, quotes_, false, {begin, at_ - 1}};
      return true;
    }
    if (begins_a_field(rest)) return false;
  }
  return false;
}

}  // namespace contprof::chrome_trace
