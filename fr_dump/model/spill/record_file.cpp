#include "fr_dump/model/spill/record_file.h"

#include <lz4.h>

#include <stdexcept>

namespace contprof {

std::string& BlockFile::block_for(Period time) {
  constexpr std::size_t kBlockBytes = 64 << 10;
  if (block_.size() >= kBlockBytes) write_block();
  time_ = time_.hull(time);
  return block_;
}

Run BlockFile::end_run() {
  if (!block_.empty()) write_block();
  return std::exchange(written_, {written_.end, written_.end});
}

void BlockFile::write_block() {
  const int bytes = static_cast<int>(block_.size());
  std::string_view stored = block_;
  if (compresses_) {
    const int room = LZ4_compressBound(bytes);
    stored_.resize(std::max<std::size_t>(stored_.size(), room));
    stored = {stored_.data(), static_cast<std::size_t>(LZ4_compress_default(
                                  block_.data(), stored_.data(), bytes, room))};
  }
  const Head head{std::exchange(time_, kNoTime), static_cast<std::uint32_t>(bytes),
                  static_cast<std::uint32_t>(stored.size())};
  if (file_ == nullptr) file_ = std::make_unique<ScratchFile>();
  file_->append({reinterpret_cast<const char*>(&head), sizeof head});
  file_->append(stored);
  written_.end += sizeof head + stored.size();
  block_.clear();
}

bool BlockFile::read(Run& run, const Wants& wants, std::string& block) const {
  Head head;
  do {
    if (run.begin == run.end) return false;
    file_->read(run.begin, {reinterpret_cast<char*>(&head), sizeof head});
    run.begin += sizeof head + head.stored_bytes;
  } while (wants && !wants(head.time));
  block.resize(head.bytes);
  std::string stored(compresses_ ? head.stored_bytes : 0, '\0');
  file_->read(run.begin - head.stored_bytes, compresses_ ? stored : block);
  const int bytes = static_cast<int>(head.bytes);
  if (compresses_ && LZ4_decompress_safe(stored.data(), block.data(),
                                         static_cast<int>(stored.size()), bytes) != bytes) {
    throw std::runtime_error("a temporary file was damaged; set TMPDIR to another folder");
  }
  return true;
}

}  // namespace contprof
