#include "fr_dump/input/common/text_reader.h"

#include <zlib.h>

#include <new>
#include <utility>

#include "base/text.h"

namespace contprof::kineto {
namespace {

constexpr std::size_t kPieceBytes = 64 << 10;
constexpr std::size_t kBytesThatTell = 4;

}  // namespace

TraceText::TraceText(Read read) : read_(std::move(read)), input_(kPieceBytes, '\0') {
  read_more();
  if (!unread_.starts_with("\x1f\x8b")) return;
  auto stream = std::make_unique<z_stream>();
  constexpr int kGzipWindow = 16 + MAX_WBITS;
  if (inflateInit2(stream.get(), kGzipWindow) != Z_OK) throw std::bad_alloc();
  gzip_ = std::move(stream);
  inflated_.resize(kPieceBytes);
}

TraceText::~TraceText() {
  if (gzip_ != nullptr) inflateEnd(gzip_.get());
}

bool TraceText::read_more() {
  std::size_t size = 0;
  while (size < kBytesThatTell && !has_ended_) {
    const std::size_t more = read_(input_.data() + size, input_.size() - size);
    has_ended_ = more == 0;
    size += more;
  }
  unread_ = {input_.data(), size};
  return size != 0;
}

std::string_view TraceText::next_bytes() {
  if (gzip_ != nullptr) return inflate_more();
  if (unread_.empty()) read_more();
  return std::exchange(unread_, {});
}

// gzread() would keep back what it had inflated before an error.
std::string_view TraceText::inflate_more() {
  z_stream& stream = *gzip_;
  stream.next_out = reinterpret_cast<Bytef*>(inflated_.data());
  stream.avail_out = static_cast<uInt>(inflated_.size());
  while (stream.avail_out != 0 && damage_.empty()) {
    const bool has_input = !unread_.empty() || read_more();
    if (is_between_members_) {
      if (!has_input) break;
      while (unread_.starts_with('\0')) unread_.remove_prefix(1);  // padding
      if (unread_.empty()) continue;
      inflateReset(&stream);
    }
    stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(unread_.data()));
    stream.avail_in = static_cast<uInt>(unread_.size());
    const int status = inflate(&stream, Z_NO_FLUSH);
    unread_.remove_prefix(unread_.size() - stream.avail_in);
    is_between_members_ = status == Z_STREAM_END;
    if (status == Z_BUF_ERROR) {
      damage_ = "its gzip data is cut short";
    } else if (status != Z_OK && status != Z_STREAM_END) {
      damage_ = std::string("its gzip data is damaged (") +
                (stream.msg != nullptr ? stream.msg : zError(status)) + ")";
    }
  }
  return {inflated_.data(), inflated_.size() - stream.avail_out};
}

// Without a byte-order mark, the zeros tell, since JSON begins with two ASCII characters.
void TraceText::detect_encoding(std::string_view first) {
  unit_bytes_ = 1;
  if (first.starts_with("\xef\xbb\xbf") || first.size() < kBytesThatTell) return;
  const auto is_zero = [&first](std::size_t i) { return first[i] == '\0'; };
  if (is_zero(0) && is_zero(1) && is_zero(2) && is_zero(3)) return;
  if ((is_zero(0) && is_zero(1)) || (is_zero(2) && is_zero(3))) {
    unit_bytes_ = 4;
  } else if ((is_zero(0) && is_zero(2)) || (is_zero(1) && is_zero(3)) ||
             first.starts_with("\xff\xfe") || first.starts_with("\xfe\xff")) {
    unit_bytes_ = 2;
  }
  is_big_endian_ = is_zero(0) || first.starts_with("\xfe\xff");
}

std::string_view TraceText::transcode(std::string_view bytes) {
  units_ += bytes;
  transcoded_.clear();
  const auto unit_at = [this](std::size_t at) {
    char32_t unit = 0;
    for (std::size_t i = 0; i < unit_bytes_; ++i) {
      const char byte = units_[at + (is_big_endian_ ? i : unit_bytes_ - 1 - i)];
      unit = unit << 8 | static_cast<unsigned char>(byte);
    }
    return unit;
  };
  std::size_t at = 0;
  for (; at + unit_bytes_ <= units_.size(); at += unit_bytes_) {
    char32_t code = unit_at(at);
    if (unit_bytes_ == 2 && is_high_surrogate(code)) {
      if (at + 4 > units_.size()) break;
      if (const char32_t low = unit_at(at + 2); is_low_surrogate(low)) {
        code = from_surrogates(code, low);
        at += 2;
      }
    }
    append_utf8(transcoded_, code);
  }
  units_.erase(0, at);
  return transcoded_;
}

std::string_view TraceText::next() {
  for (;;) {
    std::string_view piece = next_bytes();
    if (piece.empty()) return {};
    if (unit_bytes_ == 0) detect_encoding(piece);
    if (unit_bytes_ != 1) piece = transcode(piece);
    if (!piece.empty()) return piece;
  }
}

}  // namespace contprof::kineto
