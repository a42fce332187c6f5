#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

#include "base/text.h"

namespace contprof {

// Every line passes through here, so nothing from the recording can reach a terminal raw.
class Page {
 public:
  void line(std::string_view text = {}) { text_ += printable(text) + "\n"; }
  void row(std::string_view label, std::string_view text) {
    line(fmt::format("{:<9}{}", label, text));
  }
  void heading(std::string_view text) {
    line();
    line(text);
  }
  std::string take() { return std::move(text_); }

 private:
  std::string text_;
};

inline std::string format_ms(double ms) { return format_seconds(ms / 1e3); }

}  // namespace contprof
