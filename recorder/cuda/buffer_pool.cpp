#include "recorder/cuda/buffer_pool.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>

#include "recorder/file.h"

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

// The lowest free one, so that only as many are ever touched as were needed at once.
std::uint8_t* BufferPool::take(bool may_use_reserve) {
  for (std::size_t word = 0; word < (may_use_reserve ? lent_.size() : 1); ++word) {
    for (std::uint64_t bits = lent_[word].load(); ~bits != 0;) {
      const int bit = std::countr_one(bits);
      if (lent_[word].compare_exchange_weak(bits, bits | std::uint64_t{1} << bit)) {
        due_[word].fetch_or(std::uint64_t{1} << bit);
        return memory_ + (64 * word + bit) * kBufferBytes;
      }
    }
  }
  return nullptr;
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

bool BufferPool::awaits_any() const {
  return std::any_of(awaited_.begin(), awaited_.end(), [](const auto& word) { return word != 0; });
}

void BufferPool::write_off_awaited() {
  for (std::size_t word = 0; word < due_.size(); ++word) due_[word].fetch_and(~awaited_[word]);
}

}  // namespace contprof::cuda
