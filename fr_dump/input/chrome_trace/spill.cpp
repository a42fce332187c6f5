#include "fr_dump/input/chrome_trace/spill.h"

#include <lz4.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

namespace contprof::kineto {
namespace {

constexpr std::size_t kBlockBytes = 64 << 10;

}  // namespace

void SpillFile::append(std::string_view bytes) {
  (file_ ? *file_ : file_.emplace()).append(bytes);
  size_ += bytes.size();
}

void SpillFile::read(std::uint64_t offset, char* space, std::size_t size) const {
  file_.value().read(offset, {space, size});
}

void RunWriter::add(const Record& record) {
  if (block_.empty()) head_ = {record.head.start_ns, record.head.end_ns};
  head_.begin_ns = std::min(head_.begin_ns, record.head.start_ns);
  head_.end_ns = std::max(head_.end_ns, record.head.end_ns);
  record.append_to(block_);
  if (block_.size() >= kBlockBytes) write_block();
}

Run RunWriter::finish() {
  if (!block_.empty()) write_block();
  return {std::exchange(begin_, file_.size()), file_.size()};
}

void RunWriter::write_block() {
  const int bytes = static_cast<int>(block_.size());
  const int room = LZ4_compressBound(bytes);
  stored_.resize(std::max(stored_.size(), sizeof head_ + room));
  head_.bytes = bytes;
  head_.stored_bytes =
      LZ4_compress_default(block_.data(), stored_.data() + sizeof head_, bytes, room);
  std::memcpy(stored_.data(), &head_, sizeof head_);
  file_.append({stored_.data(), sizeof head_ + head_.stored_bytes});
  block_.clear();
}

bool RunReader::next(Record& record) {
  if (at_ == block_.size() && !read_block()) return false;
  record = Record::at(block_.data() + at_);
  at_ += record.size();
  return true;
}

bool RunReader::read_block() {
  while (left_.begin < left_.end) {
    BlockHead head;
    file_.read(left_.begin, reinterpret_cast<char*>(&head), sizeof head);
    left_.begin += sizeof head + head.stored_bytes;
    if (wants_ && !wants_(head)) continue;
    std::string stored(head.stored_bytes, '\0');
    file_.read(left_.begin - stored.size(), stored.data(), stored.size());
    block_.resize(head.bytes);
    const int bytes = static_cast<int>(head.bytes);
    if (LZ4_decompress_safe(stored.data(), block_.data(), static_cast<int>(stored.size()), bytes) !=
        bytes) {
      throw std::runtime_error("a temporary file was damaged; set TMPDIR to another folder");
    }
    at_ = 0;
    return true;
  }
  return false;
}

}  // namespace contprof::kineto
