#include "recorder/python/own_memory.h"

#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>

namespace contprof {

std::optional<OwnMemory> OwnMemory::open() {
  OwnMemory memory;
  memory.pid_ = getpid();
  const auto works = [&memory] {
    static const int probe = 1;
    return memory.read<int>(reinterpret_cast<Address>(&probe)) == probe;
  };
  if (!works()) memory.proc_mem_ = FileDescriptor(::open("/proc/self/mem", O_RDONLY | O_CLOEXEC));
  return works() ? std::optional(std::move(memory)) : std::nullopt;
}

bool OwnMemory::read(std::span<const Piece> pieces) const {
  if (proc_mem_) {
    return std::all_of(pieces.begin(), pieces.end(), [this](const Piece& piece) {
      return pread(proc_mem_.get(), piece.to, piece.size, static_cast<off_t>(piece.from)) ==
             static_cast<ssize_t>(piece.size);
    });
  }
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
