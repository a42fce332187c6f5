// A ScratchFile has no name, and holds what would not fit in memory. It is in the first of $TMPDIR,
// /var/tmp and /tmp that takes it, or else in memory after all. Failures throw std::system_error.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "base/file.h"

namespace contprof {

class ScratchFile {
 public:
  ScratchFile();

  int descriptor() const { return file_.get(); }
  void append(std::string_view bytes);
  void read(std::uint64_t offset, std::span<char> bytes) const;
  // Takes the room now, as a mapping could report a full disk only by a signal.
  void reserve(std::uint64_t offset, std::uint64_t size);

 private:
  [[noreturn]] void fail() const;

  FileDescriptor file_;
  std::string folder_;
};

}  // namespace contprof
