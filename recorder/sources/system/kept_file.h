#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/file_identity.h"
#include "recorder/ring/unshared.h"

namespace contprof {

// A small file of the kernel's, kept open because it is read again and again.
class KeptFile {
 public:
  explicit KeptFile(std::string path) : path_(std::move(path)) { open(); }

  // Empty on failure. It lasts until the next call.
  std::string_view read() {
    if (file_ && FileIdentity::of(file_.get()) != identity_) open();
    const ssize_t size = file_ ? ::pread(file_.get(), buffer_.data(), buffer_.size(), 0) : 0;
    return {buffer_.data(), size > 0 ? static_cast<std::size_t>(size) : 0};
  }

 private:
  void open() {
    file_.reset();  // first, since the new descriptor may get the old one's number
    file_.reset(above_standard(::open(path_.c_str(), O_RDONLY | O_CLOEXEC)));
    identity_ = FileIdentity::of(file_.get());
  }

  std::string path_;
  UnsharedDescriptor file_;
  FileIdentity identity_;
  std::array<char, 4096> buffer_{};
};

// The digits that follow the first `label`.
inline std::optional<std::uint64_t> decimal_after(std::string_view text, std::string_view label) {
  const std::size_t at = text.find(label);
  if (at == std::string_view::npos) return std::nullopt;
  std::uint64_t number = 0;
  const auto parsed =
      std::from_chars(text.data() + at + label.size(), text.data() + text.size(), number);
  return parsed.ec == std::errc() ? std::optional(number) : std::nullopt;
}

}  // namespace contprof
