// A TextReader gives the bytes of a trace or a log as UTF-8. They may be gzipped, and may be UTF-16
// or UTF-32, which RapidJSON tells and decodes.
#pragma once

struct z_stream_s;

#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace contprof {

// A ReadBytes fills some of the space, and returns how much. 0 is the end.
using ReadBytes = std::function<std::size_t(char* space, std::size_t size)>;

// In these two "-" is stdin. What head_of() takes from a pipe is kept for open_input().
// The head is empty if the file cannot be read, or is a terminal.
std::string head_of(const std::string& path, std::size_t most_bytes);
// It and its result throw std::runtime_error, which names the file.
ReadBytes open_input(const std::string& path);
// The bytes must outlast the result.
ReadBytes read_from(std::string_view bytes);
// The first piece of the text in a file's head.
std::string text_in_head(std::string_view bytes);
inline std::string input_name(const std::string& path) { return path == "-" ? "stdin" : path; }

class TextReader {
 public:
  explicit TextReader(ReadBytes read);
  TextReader(const TextReader&) = delete;
  TextReader& operator=(const TextReader&) = delete;
  ~TextReader();

  // The next piece, which lasts until the next call. It is empty at the end.
  std::string_view next();
  // What made the text end early, if anything did.
  const std::string& damage() const { return damage_; }

 private:
  class Decoder;

  bool read_more();
  std::string_view next_bytes();
  std::string_view inflate_more();

  ReadBytes read_;
  std::string input_;
  std::string_view unread_;
  bool has_ended_ = false;
  std::unique_ptr<z_stream_s> gzip_;
  bool is_between_members_ = false;
  std::string inflated_;
  std::unique_ptr<Decoder> decoder_;
  std::string damage_;
};

}  // namespace contprof
