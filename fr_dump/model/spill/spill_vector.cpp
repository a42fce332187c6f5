#include "fr_dump/model/spill/spill_vector.h"

#include <sys/mman.h>

namespace contprof {

void SpillBuffer::Unmap::operator()(char* segment) const { munmap(segment, kSegmentBytes); }

void SpillBuffer::add_segment() {
  const bool is_first = segments_.empty();
  const std::size_t offset = is_first ? 0 : (segments_.size() - 1) * kSegmentBytes;
  if (!is_first) {
    if (file_ == nullptr) file_ = std::make_unique<ScratchFile>();
    file_->reserve(offset, kSegmentBytes);
  }
  void* data = mmap(nullptr, kSegmentBytes, PROT_READ | PROT_WRITE,
                    is_first ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED,
                    is_first ? -1 : file_->descriptor(), static_cast<off_t>(offset));
  if (data == MAP_FAILED) throw_errno("cannot map more memory");
  segments_.emplace_back(static_cast<char*>(data));
  is_resident_.resize(segments_.size() * kSegmentBytes / kPartBytes, is_first ? 1 : 0);
}

void SpillBuffer::admit(std::size_t part) const {
  constexpr std::size_t kMostResidentBytes = std::size_t{6} << 20;
  if (resident_.size() == kMostResidentBytes / kPartBytes) {
    // The file keeps the content, and a later access maps it again.
    madvise(address_of(resident_.front() * kPartBytes), kPartBytes, MADV_DONTNEED);
    is_resident_[resident_.front()] = 0;
    resident_.pop_front();
  }
  is_resident_[part] = 1;
  resident_.push_back(part);
}

}  // namespace contprof
