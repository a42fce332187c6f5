// A Json appends JSON to a string, and sees to commas and escapes. The result is always valid
// UTF-8, and safe to print on a terminal.
#pragma once

#include <concepts>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "recorder/args.h"

namespace contprof {

class Json {
 public:
  explicit Json(std::string& out) : out_(out) {}

  Json& open(char bracket);
  Json& open_line(char bracket);  // on a new line
  Json& close(char bracket);
  Json& key(std::string_view name);

  Json& value(std::string_view text);
  Json& value(const char* text) { return value(std::string_view(text)); }
  Json& value(const std::string& text) { return value(std::string_view(text)); }
  Json& value(bool flag) { return raw(flag ? "true" : "false"); }
  // JSON has no NaN or infinity, so those become text.
  Json& value(double number);
  template <std::integral T>
  Json& value(T number) {
    return integer(number < 0, number < 0 ? 0 - static_cast<std::uint64_t>(number) : number);
  }
  Json& value(const ArgValue& any);
  template <typename T>
  Json& value(const std::map<std::string, T>& map) {
    open('{');
    for (const auto& [name, item] : map) field(name, item);
    return close('}');
  }
  template <typename T>
  Json& value(const std::vector<T>& items) {
    open('[');
    for (const T& item : items) value(item);
    return close(']');
  }
  template <typename T>
  Json& value(const std::optional<T>& item) {
    return item ? value(*item) : raw("null");
  }
  // Exact, unlike a double. `ns` is not negative.
  Json& microseconds(std::uint64_t ns);
  Json& raw(std::string_view json);

  template <typename T>
  Json& field(std::string_view name, const T& item) {
    return key(name).value(item);
  }
  // An event's arguments, as fields of the open object.
  Json& fields(std::string_view args);

 private:
  Json& integer(bool negative, std::uint64_t magnitude);
  void separate();

  std::string& out_;
  bool needs_comma_ = false;
};

// Arguments for people to read: "id=7f3a tokens=12".
std::string describe_args(std::string_view args);

}  // namespace contprof
