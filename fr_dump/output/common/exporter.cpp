#include "fr_dump/output/common/exporter.h"

#define ZLIB_CONST
#include <zlib.h>

#include <array>
#include <new>
#include <utility>

namespace contprof {
namespace {

class GzipOutput final : public Output {
 public:
  explicit GzipOutput(std::unique_ptr<Output> output) : output_(std::move(output)) {
    constexpr int kLevel = 3;  // higher ones take twice as long to save a tenth
    constexpr int kGzipWrapper = 16;
    if (deflateInit2(&stream_, kLevel, Z_DEFLATED, MAX_WBITS + kGzipWrapper, 8,
                     Z_DEFAULT_STRATEGY) != Z_OK) {
      throw std::bad_alloc();
    }
  }
  ~GzipOutput() override { deflateEnd(&stream_); }

  void write(std::string_view bytes) override {
    if (bytes.empty()) return;
    if (std::exchange(is_first_, false)) is_gzipped_already_ = bytes.starts_with("\x1f\x8b");
    is_gzipped_already_ ? output_->write(bytes) : compress(bytes, Z_NO_FLUSH);
  }
  void finish() override {
    if (!is_gzipped_already_) compress({}, Z_FINISH);
    output_->finish();
  }

 private:
  void compress(std::string_view bytes, int flush) {
    stream_.next_in = reinterpret_cast<const Bytef*>(bytes.data());
    stream_.avail_in = static_cast<uInt>(bytes.size());
    do {
      stream_.next_out = reinterpret_cast<Bytef*>(buffer_.data());
      stream_.avail_out = static_cast<uInt>(buffer_.size());
      deflate(&stream_, flush);
      output_->write({buffer_.data(), buffer_.size() - stream_.avail_out});
    } while (stream_.avail_out == 0);
  }

  std::unique_ptr<Output> output_;
  bool is_first_ = true;
  bool is_gzipped_already_ = false;
  z_stream stream_{};
  std::array<char, 1 << 16> buffer_{};
};

}  // namespace

std::unique_ptr<Output> gzipped(std::unique_ptr<Output> output) {
  return std::make_unique<GzipOutput>(std::move(output));
}

}  // namespace contprof
