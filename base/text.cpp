#include "base/text.h"

#include <fmt/core.h>
#include <rapidjson/encodings.h>
#include <rapidjson/memorystream.h>

#include <algorithm>
#include <array>

namespace contprof {
namespace {

constexpr char32_t kReplacement = 0xfffd;

bool is_continuation(char byte) { return (static_cast<unsigned char>(byte) & 0xc0) == 0x80; }

// Removes one character, or one invalid byte, from the front of `text`.
char32_t take_character(std::string_view& text) {
  rapidjson::MemoryStream bytes(text.data(), text.size());
  unsigned code = 0;
  const bool is_valid = rapidjson::UTF8<>::Decode(bytes, &code);
  text.remove_prefix(is_valid ? bytes.Tell() : 1);
  return is_valid ? code : kReplacement;
}

bool is_control(char32_t code) {
  const bool reorders_text =
      (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  return code < 0x20 || (code >= 0x7f && code < 0xa0) || reorders_text;
}

}  // namespace

std::string_view cut_utf8(std::string_view text, std::size_t limit) {
  if (text.size() <= limit) return text;
  for (int back = 0; back < 3 && limit > 0 && is_continuation(text[limit]); ++back) --limit;
  return text.substr(0, limit);
}

std::string short_text(std::string_view text, std::size_t longest) {
  return std::string(cut_utf8(text, longest)) + (text.size() > longest ? "..." : "");
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (std::size_t at = 0; at <= text.size(); at += parts.back().size() + 1) {
    parts.push_back(text.substr(at, text.find(separator, at) - at));
  }
  return parts;
}

std::string replacing(std::string_view text, std::string_view old, std::string_view with) {
  std::string result;
  for (std::size_t at = 0; (at = text.find(old)) != text.npos;
       text.remove_prefix(at + old.size())) {
    result.append(text.substr(0, at)).append(with);
  }
  return result.append(text);
}

void append_utf8(std::string& out, char32_t code) {
  struct {
    void Put(char byte) { text += byte; }
    std::string& text;
  } bytes{out};
  const bool is_scalar = code < 0xd800 || (code > 0xdfff && code <= 0x10ffff);
  rapidjson::UTF8<>::Encode(bytes, is_scalar ? code : kReplacement);
}

std::string valid_utf8(std::string_view text) {
  std::string out;
  out.reserve(text.size());
  while (!text.empty()) append_utf8(out, take_character(text));
  return out;
}

std::string printable(std::string_view text) {
  std::string out;
  while (!text.empty()) {
    const char32_t code = take_character(text);
    if (code == '\n') {
      out += "\\n";
    } else if (is_control(code)) {
      out += fmt::format("\\u{:04x}", static_cast<unsigned>(code));
    } else {
      append_utf8(out, code);
    }
  }
  return out;
}

std::string shell_quoted(std::string_view text) {
  const auto is_plain = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '+' && c <= ':') || c == '_';
  };
  if (!text.empty() && std::all_of(text.begin(), text.end(), is_plain)) return std::string(text);
  const bool needs_escapes = printable(text) != text;
  std::string out = needs_escapes ? "$'" : "'";
  for (const char c : text) {
    if (needs_escapes && !is_plain(c)) {
      out += fmt::format("\\x{:02x}", static_cast<unsigned char>(c));
    } else if (c == '\'') {
      out += "'\\''";
    } else {
      out += c;
    }
  }
  return out + "'";
}

std::string_view base_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

std::string format_bytes(std::uint64_t bytes) {
  constexpr std::array kUnits{"B", "KiB", "MiB", "GiB", "TiB"};
  auto value = static_cast<double>(bytes);
  std::size_t unit = 0;
  for (; value >= 1024 && unit + 1 < kUnits.size(); ++unit) value /= 1024;
  const bool whole = value >= 100 || value == static_cast<double>(static_cast<int>(value));
  return fmt::format("{:.{}f} {}", value, whole ? 0 : 1, kUnits[unit]);
}

std::string format_long_time(double seconds) {
  if (seconds < 99.5) return fmt::format("{:.2g} s", seconds);
  if (seconds < 99.5 * 60) return fmt::format("{:.2g} minutes", seconds / 60);
  if (seconds < 48 * 3600) return fmt::format("{:.2g} hours", seconds / 3600);
  return fmt::format("{:.3g} days", seconds / 86400);
}

std::string format_seconds(double seconds) {
  if (seconds >= 999.5) return fmt::format("{:.0f} s", seconds);
  if (seconds >= 0.9995 || seconds == 0) return fmt::format("{:.3g} s", seconds);
  if (seconds >= 0.9995e-3) return fmt::format("{:.3g} ms", seconds * 1e3);
  return fmt::format("{:.3g} us", seconds * 1e6);
}

}  // namespace contprof
