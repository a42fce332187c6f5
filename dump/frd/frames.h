// Standard LZ4 frames, and the trailer that points at the last of them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace contprof::frd {

std::string compress_frame(std::string_view content);
// A skippable frame, which stock decompressors pass over.
std::string trailer(std::uint64_t footer_offset);

class FrameReader {
 public:
  // `file` is a regular file that outlives the reader. What lies beyond `limit` is ignored.
  explicit FrameReader(int file, std::uint64_t limit = UINT64_MAX);

  std::uint64_t size() const { return size_; }
  // The content of the frame at `offset`, which moves past it. Throws FormatError,
  // also if the frame goes on beyond `limit`.
  std::string read(std::uint64_t& offset, std::uint64_t limit = UINT64_MAX) const;
  std::optional<std::uint64_t> footer_offset() const;

 private:
  std::string bytes_at(std::uint64_t offset, std::size_t count) const;

  int file_;
  std::uint64_t size_ = 0;
};

}  // namespace contprof::frd
