// A Page is text for people. Every line passes through here, so nothing from a recording can reach
// a terminal raw. Taking the colours out of a coloured page gives the plain one.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/text.h"

namespace contprof {

class Page {
 public:
  // These are a terminal's codes.
  static constexpr std::string_view kBold = "1";
  static constexpr std::string_view kTrouble = "1;31";
  static constexpr std::string_view kMissing = "1;33";
  static constexpr std::string_view kTime = "36";
  static constexpr std::string_view kWorse = "31";
  static constexpr std::string_view kBetter = "32";

  explicit Page(bool has_colour) : has_colour_(has_colour) {}

  void line(std::string_view text = {}) { text_ += printable(text) + "\n"; }
  void row(std::string_view label, std::string_view text, std::string_view style = kBold) {
    paint(label, style);
    line(std::string(kLabelWidth - std::min(label.size(), kLabelWidth), ' ').append(text));
  }
  void title(std::string_view text) {
    paint(text, kBold);
    line();
  }
  void heading(std::string_view text) {
    line();
    title(text);
  }
  // This is a row of a table whose first column is a time, which ends at `width`.
  void timed(std::string_view time, std::string_view rest, std::string_view style = kTime,
             std::size_t width = 11) {
    text_.append(width - std::min(time.size(), width), ' ');
    paint(time, style);
    line(rest);
  }
  std::string take() { return std::exchange(text_, {}); }

 private:
  static constexpr std::size_t kLabelWidth = 9;

  void paint(std::string_view text, std::string_view style) {
    const bool paints = has_colour_ && !text.empty() && !style.empty();
    text_ += paints ? fmt::format("\x1b[{}m{}\x1b[0m", style, printable(text)) : printable(text);
  }

  bool has_colour_;
  std::string text_;
};

}  // namespace contprof
