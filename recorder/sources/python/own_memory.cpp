#include "recorder/sources/python/own_memory.h"

#include <fcntl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>

#include "base/file.h"
#include "base/own_files.h"

namespace contprof {
namespace {

bool read_through_proc(std::span<const OwnMemory::Piece> pieces) {
  // Only a thread with files of its own keeps it open.
  thread_local FileDescriptor kept;
  FileDescriptor brief;
  FileDescriptor& file = has_own_files() ? kept : brief;
  if (!file) file = FileDescriptor(::open("/proc/self/mem", O_RDONLY | O_CLOEXEC));
  return std::ranges::all_of(pieces, [&file](const OwnMemory::Piece& piece) {
    return pread(file.get(), piece.to, piece.size, static_cast<off_t>(piece.from)) ==
           static_cast<ssize_t>(piece.size);
  });
}

}  // namespace

std::optional<OwnMemory> OwnMemory::open() {
  OwnMemory memory;
  memory.pid_ = getpid();
  const auto works = [&memory] {
    static const int probe = 1;
    return memory.read<int>(reinterpret_cast<Address>(&probe)) == probe;
  };
  if (works()) {
    std::string bytes;
    memory.can_gather_ = true;
    memory.can_gather_ =
        memory.gather(std::array{Place{reinterpret_cast<Address>(&memory), 1}}, bytes);
  } else {
    memory.uses_proc_ = true;
  }
  return works() ? std::optional(memory) : std::nullopt;
}

bool OwnMemory::read(std::span<const Piece> pieces) const {
  if (uses_proc_) return read_through_proc(pieces);
  constexpr std::size_t kBatch = 64;
  std::array<iovec, kBatch> local;   // NOLINT(cppcoreguidelines-pro-type-member-init)
  std::array<iovec, kBatch> remote;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  while (!pieces.empty()) {
    const std::size_t count = std::min(pieces.size(), kBatch);
    std::size_t total = 0;
    for (std::size_t i = 0; i < count; ++i) {
      local[i] = {pieces[i].to, pieces[i].size};
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      remote[i] = {reinterpret_cast<void*>(pieces[i].from), pieces[i].size};
      total += pieces[i].size;
    }
    // gVisor reports a bad address as a short read.
    if (process_vm_readv(pid_, local.data(), count, remote.data(), count, 0) !=
        static_cast<ssize_t>(total)) {
      return false;
    }
    pieces = pieces.subspan(count);
  }
  return true;
}

// The kernel pins each page on the far side of such a call, and simply copies on the near side.
// So the many places are the near side of a write, and our own buffer is the far side.
bool OwnMemory::gather(std::span<const Place> places, std::string& bytes) const {
  std::size_t total = 0;
  for (const Place& place : places) total += place.size;
  bytes.resize(total);
  constexpr std::size_t kBatch = 256;
  std::array<iovec, kBatch> from;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  for (char* next = bytes.data(); !places.empty();) {
    const std::size_t count = std::min(places.size(), can_gather_ ? kBatch : 1);
    iovec to{next, 0};
    for (std::size_t i = 0; i < count; ++i) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      from[i] = {reinterpret_cast<void*>(places[i].from), places[i].size};
      to.iov_len += places[i].size;
    }
    // Not libc's wrapper, in which a sanitizer would object to reading what has been freed.
    const bool copied = can_gather_ ? syscall(SYS_process_vm_writev, pid_, from.data(), count, &to,
                                              1UL, 0UL) == static_cast<long>(to.iov_len)
                                    : read(places[0].from, next, to.iov_len);
    if (!copied) return false;
    next += to.iov_len;
    places = places.subspan(count);
  }
  return true;
}

bool PageCache::read(Address from, char* to, std::size_t size) {
  while (size > 0) {
    const std::size_t offset = from % kPageSize;
    const std::size_t part = std::min(size, kPageSize - offset);
    const char* copy = page(from - offset);
    if (copy == nullptr) return false;
    to = std::copy_n(copy + offset, part, to);
    from += part;
    size -= part;
  }
  return true;
}

const char* PageCache::page(Address address) {
  for (std::size_t i = 0; i < used_; ++i) {
    if (addresses_[i] == address) return pages_[i].data();
  }
  if (used_ == kPages) clear();
  if (!memory_.read(address, pages_[used_].data(), kPageSize)) return nullptr;
  addresses_[used_] = address;
  return pages_[used_++].data();
}

}  // namespace contprof
