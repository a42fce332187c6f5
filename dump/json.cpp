#include "dump/json.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "base/text.h"

namespace contprof {
namespace {

template <typename T>
void append_number(std::string& out, T number) {
  std::array<char, 32> digits{};
  const char* end = std::to_chars(digits.begin(), digits.end(), number).ptr;
  out.append(digits.data(), end - digits.data());
}

constexpr auto is_plain = [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; };

}  // namespace

void Json::separate() {
  if (needs_comma_) out_ += ',';
  needs_comma_ = true;
}

Json& Json::open(char bracket) {
  separate();
  out_ += bracket;
  needs_comma_ = false;
  return *this;
}

Json& Json::open_line(char bracket) {
  open('\n');
  return open(bracket);
}

Json& Json::close(char bracket) {
  out_ += bracket;
  needs_comma_ = true;
  return *this;
}

Json& Json::key(std::string_view name) {
  value(name);
  out_ += ':';
  needs_comma_ = false;
  return *this;
}

Json& Json::raw(std::string_view json) {
  separate();
  out_ += json;
  return *this;
}

Json& Json::value(std::string_view text) {
  separate();
  out_ += '"';
  if (std::all_of(text.begin(), text.end(), is_plain)) {
    out_ += text;
  } else {
    std::string escaped;
    for (const char c : text) {
      if (c == '"' || c == '\\') escaped += '\\';
      escaped += c;
    }
    out_ += printable(escaped);  // which spells control characters as JSON does
  }
  out_ += '"';
  return *this;
}

Json& Json::value(double number) {
  if (std::isnan(number)) return value("nan");
  if (std::isinf(number)) return value(number > 0 ? "inf" : "-inf");
  separate();
  append_number(out_, number);
  return *this;
}

Json& Json::integer(bool negative, std::uint64_t magnitude) {
  separate();
  if (negative) out_ += '-';
  append_number(out_, magnitude);
  return *this;
}

Json& Json::value(const ArgValue& any) {
  if (const auto* flag = std::get_if<bool>(&any)) return value(*flag);
  if (const auto* whole = std::get_if<std::int64_t>(&any)) return value(*whole);
  if (const auto* real = std::get_if<double>(&any)) return value(*real);
  if (const auto* text = std::get_if<std::string_view>(&any)) return value(*text);
  const auto* list = std::get_if<std::span<const std::int64_t>>(&any);
  if (list == nullptr) return raw("null");
  open('[');
  for (const std::int64_t item : *list) value(item);
  return close(']');
}

Json& Json::microseconds(std::uint64_t ns) {
  constexpr std::size_t kLongestWhole = 20;
  separate();
  std::array<char, kLongestWhole + 4> text{};
  char* at = std::to_chars(text.data(), text.data() + kLongestWhole, ns / 1000).ptr;
  const auto fraction = static_cast<unsigned>(ns % 1000);
  *at++ = '.';
  *at++ = static_cast<char>('0' + fraction / 100);
  *at++ = static_cast<char>('0' + fraction / 10 % 10);
  *at++ = static_cast<char>('0' + fraction % 10);
  out_.append(text.data(), at - text.data());
  return *this;
}

Json& Json::fields(std::string_view args) {
  if (args.empty()) return *this;
  for_each_arg(args, [this](std::string_view name, const ArgValue& item) { field(name, item); });
  return *this;
}

std::string describe_args(std::string_view args) {
  std::string text;
  for_each_arg(args, [&text](std::string_view key, const ArgValue& value) {
    text.append(text.empty() ? "" : " ").append(key).append("=");
    if (const auto* plain = std::get_if<std::string_view>(&value)) {
      text += *plain;
    } else {
      Json(text).value(value);
    }
  });
  return text;
}

}  // namespace contprof
