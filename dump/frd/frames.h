// A dump file is a series of standard LZ4 frames, and a trailer that points at the last of them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "dump/recording_info.h"

namespace contprof::frd {

std::string compress_frame(std::string_view content);
// A skippable frame, which stock decompressors pass over.
std::string trailer(std::uint64_t footer_offset);

// A file as it is now. Reading it again gives the same for as long as this is the same.
struct FileIdentity {
  std::uint64_t device = 0;
  std::uint64_t inode = 0;
  std::int64_t bytes = -1;
  std::int64_t changed_ns = 0;

  static FileIdentity of(int file);
  bool operator==(const FileIdentity&) const = default;
};

struct FilePart {
  std::uint64_t offset = 0;
  std::uint64_t bytes = UINT64_MAX;
};

class FrameReader {
 public:
  // `file` is a regular file that outlives the reader. Offsets count from the start of `part`,
  // and what lies outside it is ignored.
  explicit FrameReader(int file, FilePart part = {});

  std::uint64_t size() const { return size_; }
  // The content of the frame at `offset`, which moves past it. Throws FormatError,
  // also if the frame goes on beyond `limit`.
  std::string read(std::uint64_t& offset, std::uint64_t limit = UINT64_MAX) const;
  std::optional<std::uint64_t> footer_offset() const;

 private:
  std::string bytes_at(std::uint64_t offset, std::size_t count) const;

  int file_;
  std::uint64_t start_;
  std::uint64_t size_ = 0;
};

// Nothing if the file cannot be read, or is no dump.
std::optional<RecordingInfo> header_if_readable(const std::string& path);

}  // namespace contprof::frd
