#pragma once

#include <cstddef>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "fr_dump/model/spill/scratch_file.h"

namespace contprof {

// Bytes that start on the heap, and move to a mapped scratch file once there are many. Only the
// parts used last then stay resident. Pointers into it are valid until it grows. Even reading
// changes its state, so it is for one thread at a time.
class SpillBuffer {
 public:
  // New bytes are zeros.
  void grow_to(std::size_t size) {
    if (size > capacity_) enlarge(size);
  }
  char* at(std::size_t offset) const {
    if (file_ && is_resident_[offset / kPartBytes] == 0) admit(offset / kPartBytes);
    return data_ + offset;
  }

 private:
  static constexpr std::size_t kPartBytes = std::size_t{256} << 10;
  struct Unmap {
    void operator()(char* data) const;
    std::size_t size;
  };

  void enlarge(std::size_t size);
  void admit(std::size_t part) const;

  char* data_ = nullptr;
  std::size_t capacity_ = 0;
  std::vector<char> heap_;
  std::optional<ScratchFile> file_;
  std::unique_ptr<char, Unmap> mapping_;
  mutable std::vector<char> is_resident_;
  mutable std::deque<std::size_t> resident_;  // oldest first
};

}  // namespace contprof
