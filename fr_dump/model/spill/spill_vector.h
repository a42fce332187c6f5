// A SpillVector is a vector of any length in bounded memory. It is fast where each access is near a
// recent one.
#pragma once

#include <algorithm>
#include <deque>
#include <memory>
#include <new>
#include <vector>

#include "fr_dump/model/spill/scratch_file.h"

namespace contprof {

// A SpillBuffer holds bytes in segments that never move. The first is in memory, and the others are
// mapped from a scratch file, of which only the parts used last stay resident. Even reading changes
// its state, so it is for one thread at a time.
class SpillBuffer {
 public:
  static constexpr std::size_t kSegmentBytes = std::size_t{4} << 20;

  void grow_to(std::size_t size) {
    while (segments_.size() * kSegmentBytes < size) add_segment();
  }
  char* at(std::size_t offset) const {
    if (is_resident_[offset / kPartBytes] == 0) admit(offset / kPartBytes);
    return address_of(offset);
  }

 private:
  static constexpr std::size_t kPartBytes = std::size_t{256} << 10;
  struct Unmap {
    void operator()(char* segment) const;
  };

  char* address_of(std::size_t offset) const {
    return segments_[offset / kSegmentBytes].get() + offset % kSegmentBytes;
  }
  void add_segment();
  void admit(std::size_t part) const;

  std::vector<std::unique_ptr<char, Unmap>> segments_;
  std::unique_ptr<ScratchFile> file_;
  mutable std::vector<char> is_resident_;
  mutable std::deque<std::size_t> resident_;  // of the file, oldest first
};

template <typename T>
class SpillVector {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T& operator[](std::size_t i) { return *reinterpret_cast<T*>(bytes_.at(offset_of(i))); }
  const T& operator[](std::size_t i) const {
    return *reinterpret_cast<T*>(bytes_.at(offset_of(i)));
  }
  T& back() { return (*this)[size_ - 1]; }
  const T& back() const { return (*this)[size_ - 1]; }

  void push_back(const T& item) {
    bytes_.grow_to(offset_of(size_) + sizeof(T));
    new (bytes_.at(offset_of(size_++))) T(item);
  }
  void pop_back() { --size_; }

  // The index of the first item for which `is_before` fails. The search widens from the last
  // one's result, so a series of searches in order takes linear time.
  template <typename Predicate>
  std::size_t partition_point(Predicate is_before) const {
    std::size_t low = std::min(last_found_, size_);
    std::size_t high = low;
    for (std::size_t step = 1; low > 0 && !is_before((*this)[low - 1]); step *= 2) {
      high = low - 1;
      low -= std::min(step, low);
    }
    for (std::size_t step = 1; high < size_ && is_before((*this)[high]); step *= 2) {
      low = high + 1;
      high = std::min(high + step, size_);
    }
    while (low < high) {
      const std::size_t middle = low + (high - low) / 2;
      if (is_before((*this)[middle])) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return last_found_ = low;
  }

 private:
  static std::size_t offset_of(std::size_t i) {
    constexpr std::size_t kInSegment = SpillBuffer::kSegmentBytes / sizeof(T);
    return i / kInSegment * SpillBuffer::kSegmentBytes + i % kInSegment * sizeof(T);
  }

  SpillBuffer bytes_;
  std::size_t size_ = 0;
  mutable std::size_t last_found_ = 0;
};

}  // namespace contprof
