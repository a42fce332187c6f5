#include "recorder/sources/torch/allocators.h"

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <utility>

#include "recorder/imports.h"
#include "recorder/ring/span.h"
#include "recorder/ring/thread_names.h"

namespace contprof::torch {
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

namespace gpu_reports {

constexpr auto kUnordered = std::memory_order_relaxed;

// c10::PackedDevice, which comes in one register: a byte for the type, then one for the index.
using PackedDevice = std::uint64_t;

struct alignas(64) DeviceTotals {
  std::atomic<bool> is_heard;
  std::atomic<bool> reserve_changed;  // since the main thread last reported
  std::atomic<bool> is_time_to_ask;
  std::atomic<std::uint64_t> allocated;
  std::atomic<std::uint64_t> reserved;
  std::atomic<std::uint64_t> retries_plus_one;
};

std::array<DeviceTotals, 64> devices{};
std::atomic<void*> torchs_report{nullptr};
// Nothing until this thread's first report.
constinit thread_local std::optional<bool> is_main_thread;

void report(void* block, std::int64_t bytes, std::size_t allocated, std::size_t reserved,
            PackedDevice device) {
  if (!is_main_thread) is_main_thread = std::cmp_equal(this_thread_id(), getpid());
  if (const std::size_t index = device >> 8 & 0xff; index < devices.size()) {
    DeviceTotals& totals = devices[index];
    totals.allocated.store(allocated, kUnordered);
    if (totals.reserved.load(kUnordered) != reserved) {
      totals.reserved.store(reserved, kUnordered);
      totals.reserve_changed.store(true, kUnordered);
      totals.is_heard.store(true, std::memory_order_release);
    }
    if (*is_main_thread && totals.reserve_changed.load(kUnordered)) {
      totals.reserve_changed.store(false, kUnordered);
      totals.is_time_to_ask.store(true, kUnordered);
    }
  }
  if (const auto listener = gpu_allocation_listener.load(std::memory_order_acquire))
    listener(bytes);
  reinterpret_cast<decltype(&report)>(torchs_report.load())(block, bytes, allocated, reserved,
                                                            device);
}

}  // namespace gpu_reports

}  // namespace

bool redirect_cpu_allocator(void* (*allocate)(std::size_t), std::atomic<void*>& original_allocate,
                            void (*release)(void*), std::atomic<void*>& original_release) {
  return redirect_calls(kAllocatorLibrary, "_ZN3c108free_cpuEPv", reinterpret_cast<void*>(release),
                        original_release) &&
         redirect_calls(kAllocatorLibrary, "_ZN3c109alloc_cpuEm", reinterpret_cast<void*>(allocate),
                        original_allocate);
}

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
  const bool is_heard = redirect_cpu_allocator(cpu_blocks::allocate, cpu_blocks::torchs_allocate,
                                               cpu_blocks::release, cpu_blocks::torchs_free);
  if (is_heard) cpu_blocks::listener.store(listener);
  return is_heard;
}

bool listen_to_gpu_allocator() {
  return redirect_calls("libc10_cuda.so", "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE",
                        reinterpret_cast<void*>(gpu_reports::report), gpu_reports::torchs_report);
}

std::vector<GpuMemory> read_gpu_allocator() {
  std::vector<GpuMemory> found;
  for (int device = 0; device < static_cast<int>(gpu_reports::devices.size()); ++device) {
    gpu_reports::DeviceTotals& totals = gpu_reports::devices[device];
    if (!totals.is_heard.load()) continue;
    const auto ask = ask_for_gpu_retries.load();
    if (ask != nullptr && totals.is_time_to_ask.exchange(false) && !ask(device)) {
      totals.is_time_to_ask.store(true);
    }
    found.push_back({device, totals.allocated.load(), totals.reserved.load(), std::nullopt});
    if (const std::uint64_t known = totals.retries_plus_one.load())
      found.back().retries = known - 1;
  }
  return found;
}

void forget_gpu_allocator() {
  for (gpu_reports::DeviceTotals& totals : gpu_reports::devices) {
    if (totals.is_heard.load()) totals.is_heard.store(false);
  }
}

bool this_thread_uses_gpu_allocator() { return gpu_reports::is_main_thread.has_value(); }

void set_gpu_retries(int device, std::uint64_t retries) {
  gpu_reports::devices.at(device).retries_plus_one.store(retries + 1);
}

}  // namespace contprof::torch
