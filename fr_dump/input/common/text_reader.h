// A trace's bytes as UTF-8, whether they are gzipped, UTF-16 or UTF-32. The content tells which.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

struct z_stream_s;

namespace contprof::kineto {

constexpr bool is_high_surrogate(char32_t unit) { return unit >= 0xd800 && unit < 0xdc00; }
constexpr bool is_low_surrogate(char32_t unit) { return unit >= 0xdc00 && unit < 0xe000; }
constexpr char32_t from_surrogates(char32_t high, char32_t low) {
  return 0x10000 + ((high - 0xd800) << 10) + (low - 0xdc00);
}

class TraceText {
 public:
  // Fills some of the space, and returns how much. 0 is the end.
  using Read = std::function<std::size_t(char* space, std::size_t size)>;

  explicit TraceText(Read read);
  TraceText(const TraceText&) = delete;
  TraceText& operator=(const TraceText&) = delete;
  ~TraceText();

  // The next piece, which lasts until the next call. Empty at the end.
  std::string_view next();
  // What made the text end early, if anything did.
  const std::string& damage() const { return damage_; }

 private:
  bool read_more();
  std::string_view next_bytes();
  std::string_view inflate_more();
  void detect_encoding(std::string_view first);
  std::string_view transcode(std::string_view bytes);

  Read read_;
  std::string input_;
  std::string_view unread_;
  bool has_ended_ = false;
  std::unique_ptr<z_stream_s> gzip_;
  bool is_between_members_ = false;
  std::string inflated_;
  std::size_t unit_bytes_ = 0;  // 0 until the first piece
  bool is_big_endian_ = false;
  std::string units_;  // not yet transcoded
  std::string transcoded_;
  std::string damage_;
};

}  // namespace contprof::kineto
