#include "dump/frd/frames.h"

#include <fcntl.h>
#include <lz4frame.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <memory>

#include "base/file.h"
#include "dump/frd/format.h"

namespace contprof::frd {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kTrailerStart{"\x50\x2a\x4d\x18\x08\x00\x00\x00", 8};
constexpr std::size_t kTrailerBytes = kTrailerStart.size() + sizeof(std::uint64_t);
constexpr std::size_t kPiece = std::size_t{64} << 10;
constexpr std::size_t kFirstPiece = 1024;

std::optional<std::uint64_t> skippable_size(std::string_view start) {
  std::array<std::uint32_t, 2> magic_and_size{};
  if (start.size() < sizeof magic_and_size) return std::nullopt;
  std::memcpy(magic_and_size.data(), start.data(), sizeof magic_and_size);
  if (magic_and_size[0] >> 4 != 0x184d2a5) return std::nullopt;
  return sizeof magic_and_size + magic_and_size[1];
}

}  // namespace

std::string compress_frame(std::string_view content) {
  LZ4F_preferences_t preferences{};
  preferences.frameInfo.contentChecksumFlag = LZ4F_contentChecksumEnabled;
  preferences.frameInfo.contentSize = content.size();
  std::string frame(LZ4F_compressFrameBound(content.size(), &preferences), '\0');
  const std::size_t size =
      LZ4F_compressFrame(frame.data(), frame.size(), content.data(), content.size(), &preferences);
  if (LZ4F_isError(size) != 0) throw std::runtime_error(LZ4F_getErrorName(size));
  frame.resize(size);
  return frame;
}

std::string trailer(std::uint64_t footer_offset) {
  const auto offset = std::bit_cast<std::array<char, 8>>(footer_offset);
  return std::string(kTrailerStart).append(offset.data(), offset.size());
}

FileIdentity FileIdentity::of(int file) {
  struct stat status {};
  if (fstat(file, &status) != 0) return {};
  return {status.st_dev, status.st_ino, status.st_size,
          status.st_ctim.tv_sec * 1'000'000'000 + status.st_ctim.tv_nsec};
}

FrameReader::FrameReader(int file, FilePart part) : file_(file), start_(part.offset) {
  const auto bytes =
      static_cast<std::uint64_t>(std::max<std::int64_t>(FileIdentity::of(file).bytes, 0));
  size_ = std::min(bytes - std::min(bytes, start_), part.bytes);
}

std::string FrameReader::bytes_at(std::uint64_t offset, std::size_t count) const {
  if (offset >= size_) return {};
  count = std::min<std::uint64_t>(count, size_ - offset);
  std::string bytes(count, '\0');
  const ssize_t got = pread(file_, bytes.data(), count, static_cast<off_t>(start_ + offset));
  if (got < 0) throw FormatError(error_text(errno));
  bytes.resize(static_cast<std::size_t>(got));
  return bytes;
}

std::string FrameReader::read(std::uint64_t& offset, std::uint64_t limit) const {
  limit = std::min(limit, size_);
  const std::uint64_t start = offset;
  const auto next_bytes = [&](std::size_t count) {
    std::string bytes = bytes_at(offset, std::min(count, limit - std::min(offset, limit)));
    if (bytes.empty()) throw FormatError("it ends in the middle of a frame");
    return bytes;
  };
  // The start comes alone, so that what is no frame costs little, and a skippable one is not read.
  std::string input = next_bytes(kFirstPiece);
  if (const std::optional<std::uint64_t> size = skippable_size(input)) {
    if (*size > limit - offset) throw FormatError("it ends in the middle of a frame");
    offset += *size;
    return {};
  }

  LZ4F_dctx* created = nullptr;
  if (LZ4F_isError(LZ4F_createDecompressionContext(&created, LZ4F_VERSION)) != 0) {
    throw std::bad_alloc();
  }
  const std::unique_ptr<LZ4F_dctx, decltype(&LZ4F_freeDecompressionContext)> context(
      created, LZ4F_freeDecompressionContext);

  std::string content;
  std::string_view unread = input;
  for (std::size_t wanted = 1; wanted != 0;) {
    if (unread.empty()) unread = input = next_bytes(kPiece);
    std::size_t consumed = unread.size();
    std::size_t produced = content.empty() ? kFirstPiece : kPiece;
    const std::size_t before = content.size();
    content.resize(before + produced);
    wanted = LZ4F_decompress(context.get(), &content[before], &produced, unread.data(), &consumed,
                             nullptr);
    if (LZ4F_isError(wanted) != 0) throw FormatError("a frame is not valid LZ4");
    content.resize(before + produced);
    unread.remove_prefix(consumed);
    offset += consumed;
    // Empty blocks take room in the file, yet give no content.
    if (content.size() > kMaxFrameBytes || offset - start > kMaxFrameBytes + kPiece) {
      throw FormatError("a frame is larger than 16 MiB");
    }
  }
  return content;
}

std::optional<std::uint64_t> FrameReader::footer_offset() const {
  const std::string end = bytes_at(size_ - kTrailerBytes, kTrailerBytes);
  if (end.size() != kTrailerBytes || !end.starts_with(kTrailerStart)) return std::nullopt;
  std::uint64_t offset = 0;
  std::memcpy(&offset, &end[kTrailerStart.size()], sizeof offset);
  return offset;
}

std::optional<RecordingInfo> header_if_readable(const std::string& path) {
  const FileDescriptor file(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  try {
    std::uint64_t offset = 0;
    return decode_header(FrameReader(file.get(), {}).read(offset));
  } catch (const std::runtime_error&) {
    return std::nullopt;
  }
}

}  // namespace contprof::frd
