#include "recorder/sources/torch/cpu_allocator.h"

#include <sys/mman.h>

#include <array>
#include <atomic>

#include "recorder/ring/span.h"
#include "recorder/sources/torch/redirect.h"

namespace contprof {
namespace {
namespace cpu_blocks {

constexpr auto kUnordered = std::memory_order_relaxed;
constexpr int kBucketBits = 15;

// The sizes of live blocks, since a free does not say. Whoever hands a block to another thread
// orders its entry too.
struct Bucket {
  std::array<std::atomic<const void*>, 16> blocks;
  std::array<std::atomic<std::size_t>, 16> sizes;
};
constexpr std::size_t kTableBytes = sizeof(Bucket) << kBucketBits;

Bucket* table = nullptr;
std::atomic<AllocationListener> listener{nullptr};
std::atomic<void*> torchs_allocate{nullptr};
std::atomic<void*> torchs_free{nullptr};

Bucket& bucket_of(const void* block) {
  return table[reinterpret_cast<std::uintptr_t>(block) * 0x9e3779b97f4a7c15U >> (64 - kBucketBits)];
}

// 0 if it is unknown.
std::size_t forget(const void* block) {
  Bucket& bucket = bucket_of(block);
  for (std::size_t i = 0; i < bucket.blocks.size(); ++i) {
    if (bucket.blocks[i].load(kUnordered) != block) continue;
    const std::size_t bytes = bucket.sizes[i].load(kUnordered);
    bucket.blocks[i].store(nullptr, std::memory_order_release);
    return bytes;
  }
  return 0;
}

bool remember(const void* block, std::size_t bytes) {
  forget(block);  // in case it was freed behind our back
  Bucket& bucket = bucket_of(block);
  for (std::size_t i = 0; i < bucket.blocks.size(); ++i) {
    const void* seen = bucket.blocks[i].load(kUnordered);
    if (seen == nullptr && bucket.blocks[i].compare_exchange_strong(seen, block)) {
      bucket.sizes[i].store(bytes, kUnordered);
      return true;
    }
  }
  return false;
}

// torch's exception for want of memory passes through.
void* allocate(std::size_t bytes) {
  void* block = reinterpret_cast<decltype(&allocate)>(torchs_allocate.load())(bytes);
  const AllocationListener tell = listener.load(std::memory_order_acquire);
  if (tell == nullptr || block == nullptr) return block;
  if (!remember(block, bytes)) count_loss(Loss::kBadValue);
  tell(static_cast<std::int64_t>(bytes));
  return block;
}

void release(void* block) {
  const AllocationListener tell = listener.load(std::memory_order_acquire);
  if (tell != nullptr && block != nullptr) tell(-static_cast<std::int64_t>(forget(block)));
  reinterpret_cast<decltype(&release)>(torchs_free.load())(block);
}

}  // namespace cpu_blocks
}  // namespace

bool listen_to_cpu_allocator(AllocationListener listener) {
  using cpu_blocks::table;
  if (listener == nullptr) {
    // Unheard frees would leave the table wrong.
    if (cpu_blocks::listener.exchange(nullptr) != nullptr) {
      madvise(table, cpu_blocks::kTableBytes, MADV_DONTNEED);
    }
    return true;
  }
  if (table == nullptr) {
    void* memory = mmap(nullptr, cpu_blocks::kTableBytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) return false;
    table = static_cast<cpu_blocks::Bucket*>(memory);
  }
  const bool is_heard =
      redirect_calls("libc10.so", "_ZN3c108free_cpuEPv",
                     reinterpret_cast<void*>(cpu_blocks::release), cpu_blocks::torchs_free) &&
      redirect_calls("libc10.so", "_ZN3c109alloc_cpuEm",
                     reinterpret_cast<void*>(cpu_blocks::allocate), cpu_blocks::torchs_allocate);
  if (is_heard) cpu_blocks::listener.store(listener);
  return is_heard;
}

}  // namespace contprof
