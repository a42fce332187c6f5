#include "dump/import/spill.h"

#include <fcntl.h>
#include <lz4.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <stdexcept>
#include <utility>

namespace contprof::kineto {
namespace {

constexpr std::size_t kBlockBytes = 64 << 10;

std::string temporary_folder() {
  const char* configured = std::getenv("TMPDIR");
  return configured != nullptr && *configured != 0 ? configured : "/tmp";
}

[[noreturn]] void fail_to_spill(const std::string& cause) {
  throw std::runtime_error("cannot use a temporary file in " + temporary_folder() + " (" + cause +
                           "); set TMPDIR to a folder with room for a third of the JSON");
}

FileDescriptor nameless_file() {
  FileDescriptor file(open(temporary_folder().c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600));
  if (file) return file;
  std::string path = temporary_folder() + "/fr-dump-XXXXXX";  // NFS has no O_TMPFILE
  file = FileDescriptor(mkostemp(path.data(), O_CLOEXEC));
  if (!file) fail_to_spill(error_text(errno));
  unlink(path.c_str());
  return file;
}

}  // namespace

void SpillFile::append(std::string_view bytes) {
  if (!file_) file_ = nameless_file();
  if (!write_all(file_.get(), bytes)) fail_to_spill(error_text(errno));
  size_ += bytes.size();
}

void SpillFile::read(std::uint64_t offset, char* space, std::size_t size) const {
  for (std::size_t done = 0; done < size;) {
    const ssize_t more =
        pread(file_.get(), space + done, size - done, static_cast<off_t>(offset + done));
    if (more < 0 && errno == EINTR) continue;
    if (more <= 0) fail_to_spill(more < 0 ? error_text(errno) : "it was cut short");
    done += static_cast<std::size_t>(more);
  }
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
      fail_to_spill("it was damaged");
    }
    at_ = 0;
    return true;
  }
  return false;
}

}  // namespace contprof::kineto
