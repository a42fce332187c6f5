// A MemoryReserve is address space that is set aside for a dump. Under `ulimit -v` or `ulimit -d`,
// a program that runs out of memory leaves none for the dump of its crash. The reserve is never
// touched, so it counts against those limits alone.
#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <utility>

namespace contprof {

class MemoryReserve {
 public:
  MemoryReserve() { refill(); }
  MemoryReserve(const MemoryReserve&) = delete;
  MemoryReserve& operator=(const MemoryReserve&) = delete;
  ~MemoryReserve() { release(); }

  void release() {
    if (place_ != MAP_FAILED) munmap(std::exchange(place_, MAP_FAILED), kBytes);
  }

  void refill() {
    if (place_ != MAP_FAILED) return;
    place_ = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (place_ != MAP_FAILED) madvise(place_, kBytes, MADV_DONTFORK);
  }

 private:
  static constexpr std::size_t kBytes = std::size_t{8} << 20;
  void* place_ = MAP_FAILED;
};

}  // namespace contprof
