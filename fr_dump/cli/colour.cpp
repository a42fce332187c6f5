#include "fr_dump/cli/colour.h"

#include <algorithm>

namespace contprof::cli {
namespace {

constexpr std::string_view kBold = "\x1b[1m";
constexpr std::string_view kBoldRed = "\x1b[1;31m";
constexpr std::string_view kBoldYellow = "\x1b[1;33m";
constexpr std::string_view kRed = "\x1b[31m";
constexpr std::string_view kGreen = "\x1b[32m";
constexpr std::string_view kCyan = "\x1b[36m";

std::string painted(std::string_view line, std::size_t from, std::size_t to,
                    std::string_view style) {
  std::string text(line);
  return text.insert(std::min(to, line.size()), "\x1b[0m").insert(from, style);
}

bool is_digit_at(std::string_view text, std::size_t at) {
  return at < text.size() && text[at] >= '0' && text[at] <= '9';
}

// As Page::row writes it: a word or two, padded to nine columns.
std::string_view label_of(std::string_view line) {
  constexpr std::size_t kWidth = 9;
  if (line.starts_with("Left out ")) return line.substr(0, kWidth - 1);
  const std::size_t end = line.find(' ');
  const bool is_padded = end < kWidth - 1 && line.find_first_not_of(' ', end) == kWidth;
  return is_padded ? line.substr(0, end) : std::string_view();
}

// A row of a table that starts with a time, such as "702 ms" or "+1.5 ms".
std::string with_painted_time(std::string_view line) {
  const std::size_t from = line.find_first_not_of(' ');
  const bool has_sign = from < line.size() && (line[from] == '+' || line[from] == '-');
  if (!is_digit_at(line, has_sign ? from + 1 : from)) return std::string(line);
  const std::size_t unit = std::min(line.find(' ', from), line.size() - 1) + 1;
  const std::size_t to = line.find(' ', unit);
  const std::string_view word = line.substr(unit, to - unit);
  if (word != "ns" && word != "us" && word != "ms" && word != "s") return std::string(line);
  return painted(line, from, to, !has_sign ? kCyan : line[from] == '+' ? kRed : kGreen);
}

class ColouredOutput final : public Output {
 public:
  explicit ColouredOutput(std::unique_ptr<Output> output) : output_(std::move(output)) {}

  void write(std::string_view bytes) override {
    std::string text;
    for (std::size_t end = 0; (end = bytes.find('\n')) != std::string_view::npos;) {
      unended_ += bytes.substr(0, end);
      bytes.remove_prefix(end + 1);
      text += with_colour(unended_) + "\n";
      starts_paragraph_ = unended_.empty();
      unended_.clear();
    }
    unended_ += bytes;
    output_->write(text);
  }
  void finish() override {
    output_->write(unended_);
    output_->finish();
  }

 private:
  std::string with_colour(std::string_view line) const {
    if (line.empty() || line.front() == ' ') return with_painted_time(line);
    const std::string_view label = label_of(line);
    if (label.empty()) {
      return starts_paragraph_ ? painted(line, 0, line.size(), kBold) : std::string(line);
    }
    const bool is_lack = label == "Left out" || (label == "Lost" && !line.ends_with(" nothing"));
    const bool is_trouble = label == "Trigger" || label == "Verdict";
    return painted(line, 0, label.size(), is_lack ? kBoldYellow : is_trouble ? kBoldRed : kBold);
  }

  std::unique_ptr<Output> output_;
  std::string unended_;
  bool starts_paragraph_ = true;
};

}  // namespace

std::unique_ptr<Output> coloured(std::unique_ptr<Output> output) {
  return std::make_unique<ColouredOutput>(std::move(output));
}

}  // namespace contprof::cli
