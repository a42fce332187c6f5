#include "fr_dump/model/spill/spill_buffer.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>

namespace contprof {
namespace {

constexpr std::size_t kMostResidentBytes = std::size_t{8} << 20;

}  // namespace

void SpillBuffer::Unmap::operator()(char* data) const { munmap(data, size); }

void SpillBuffer::enlarge(std::size_t size) {
  if (size <= kMostResidentBytes) {
    capacity_ = std::bit_ceil(size);
    heap_.resize(capacity_);
    data_ = heap_.data();
    return;
  }
  if (!file_) {
    file_.emplace().append({heap_.data(), heap_.size()});
    heap_ = std::vector<char>();
  }
  const std::size_t parts = (size + std::max(size / 4, kMostResidentBytes)) / kPartBytes;
  capacity_ = parts * kPartBytes;
  file_->reserve(capacity_);
  mapping_.reset();
  void* data = mmap(nullptr, capacity_, PROT_READ | PROT_WRITE, MAP_SHARED, file_->descriptor(), 0);
  if (data == MAP_FAILED) file_->fail();
  data_ = static_cast<char*>(data);
  mapping_ = {data_, Unmap{capacity_}};
  is_resident_.assign(parts, 0);
  resident_.clear();
}

void SpillBuffer::admit(std::size_t part) const {
  if (resident_.size() == kMostResidentBytes / kPartBytes) {
    // The file keeps the content, and a later access maps it again.
    madvise(data_ + resident_.front() * kPartBytes, kPartBytes, MADV_DONTNEED);
    is_resident_[resident_.front()] = 0;
    resident_.pop_front();
  }
  is_resident_[part] = 1;
  resident_.push_back(part);
}

}  // namespace contprof
