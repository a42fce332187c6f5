#include "recorder/sources/cuda/buffer_pool.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>

#include "base/file.h"

namespace contprof::cuda {
namespace {

constexpr std::size_t kTotalBytes =
    (BufferPool::kRegular + BufferPool::kReserve) * BufferPool::kBufferBytes;
static_assert(BufferPool::kRegular == 64);

}  // namespace

BufferPool::BufferPool() {
  void* memory = mmap(nullptr, kTotalBytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) throw_errno("cannot reserve buffers for CUPTI");
  madvise(memory, kTotalBytes, MADV_NOHUGEPAGE);
  memory_ = static_cast<std::uint8_t*>(memory);
}

std::size_t BufferPool::size_at(Ticks time) {
  constexpr std::size_t kSmallest = std::size_t{2} << 10;
  const Ticks lasted = time - last_taken_.exchange(time);
  const std::size_t last = last_size_.load();
  const std::size_t wanted = lasted < ticks_from_ms(20)    ? last * 2
                             : lasted < ticks_from_ms(100) ? last
                                                           : last / 4;
  // When they do not come back, the rest must hold as much as they can.
  const std::size_t size =
      lent() > kRegular / 4 ? kBufferBytes : std::clamp(wanted, kSmallest, kBufferBytes);
  last_size_.store(size);
  return size;
}

// The lowest free one, so that only as many are ever touched as were needed at once.
std::span<std::uint8_t> BufferPool::take(bool may_use_reserve, Ticks time) {
  for (std::size_t word = 0; word < (may_use_reserve ? lent_.size() : 1); ++word) {
    for (std::uint64_t bits = lent_[word].load(); ~bits != 0;) {
      const int bit = std::countr_one(bits);
      if (lent_[word].compare_exchange_weak(bits, bits | std::uint64_t{1} << bit)) {
        lent_at_[64 * word + bit].store(time);
        due_[word].fetch_or(std::uint64_t{1} << bit);
        return {memory_ + (64 * word + bit) * kBufferBytes, size_at(time)};
      }
    }
  }
  return {};
}

bool BufferPool::owns(const std::uint8_t* buffer) const {
  return reinterpret_cast<std::uintptr_t>(buffer) - reinterpret_cast<std::uintptr_t>(memory_) <
         kTotalBytes;
}

void BufferPool::give_back(std::uint8_t* buffer) {
  const auto index = static_cast<std::size_t>(buffer - memory_) / kBufferBytes;
  if (index >= kRegular) madvise(buffer, kBufferBytes, MADV_DONTNEED);
  for (Bits* bits : {&due_, &awaited_, &lent_}) {
    (*bits)[index / 64].fetch_and(~(std::uint64_t{1} << index % 64));
  }
}

std::size_t BufferPool::lent() const {
  std::size_t count = 0;
  for (const auto& word : lent_) count += std::popcount(word.load());
  return count;
}

void BufferPool::await_lent() {
  for (std::size_t word = 0; word < awaited_.size(); ++word) {
    // In two steps, so that a buffer that comes back in between is not awaited.
    awaited_[word].store(~std::uint64_t{0});
    awaited_[word].fetch_and(due_[word].load());
  }
}

Ticks BufferPool::awaited_since() const {
  Ticks since = kNever;
  for (std::size_t word = 0; word < awaited_.size(); ++word) {
    for (std::uint64_t bits = awaited_[word].load(); bits != 0; bits &= bits - 1) {
      since = std::min(since, lent_at_[64 * word + std::countr_zero(bits)].load());
    }
  }
  return since;
}

void BufferPool::write_off_awaited() {
  for (std::size_t word = 0; word < due_.size(); ++word) due_[word].fetch_and(~awaited_[word]);
}

}  // namespace contprof::cuda
