// OwnMemory reads this process's memory through the kernel, so that a stale pointer gives an error
// instead of a crash, with no signal handler for other libraries to displace.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string>

namespace contprof {

using Address = std::uintptr_t;

class OwnMemory {
 public:
  struct Piece {
    Address from;
    void* to;
    std::size_t size;
  };

  struct Place {
    Address from;
    std::size_t size;
  };

  // Nothing if the sandbox allows neither process_vm_readv nor /proc/self/mem.
  static std::optional<OwnMemory> open();
  // A forked child's memory, where the kernel allows that. Otherwise every read fails.
  static OwnMemory of_fork(int pid) {
    OwnMemory memory;
    memory.pid_ = pid;
    return memory;
  }

  bool uses_proc() const { return uses_proc_; }
  bool read(std::span<const Piece> pieces) const;
  bool read(Address from, void* to, std::size_t size) const {
    return read(std::array{Piece{from, to, size}});
  }
  template <typename T>
  std::optional<T> read(Address from) const {
    T value{};
    return read(from, &value, sizeof value) ? std::optional(value) : std::nullopt;
  }

  // Puts their bytes in a row, at a tenth of the cost of reading each. Only for places that have
  // held Python's objects: unlike read(), it would also touch a device's memory.
  bool gather(std::span<const Place> places, std::string& bytes) const;

 private:
  int pid_ = 0;
  bool can_gather_ = false;
  bool uses_proc_ = false;  // only if process_vm_readv fails
};

// A copy of the start of a C struct.
template <std::size_t size>
struct StructCopy {
  std::array<char, size> bytes{};

  template <typename T>
  T field(std::size_t offset) const {
    T value{};
    if (offset + sizeof value <= size) std::memcpy(&value, &bytes[offset], sizeof value);
    return value;
  }
};

// Copies whole pages on first use. A thread's frames lie side by side, so most of a stack
// comes in one system call, and from one instant.
class PageCache {
 public:
  explicit PageCache(const OwnMemory& memory) : memory_(memory) {}

  void clear() { used_ = 0; }
  bool read(Address from, char* to, std::size_t size);

 private:
  static constexpr std::size_t kPageSize = 4096;
  static constexpr std::size_t kPages = 16;

  const char* page(Address address);

  const OwnMemory& memory_;
  std::size_t used_ = 0;
  std::array<Address, kPages> addresses_{};
  std::array<std::array<char, kPageSize>, kPages> pages_{};
};

}  // namespace contprof
