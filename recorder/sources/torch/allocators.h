// These listen to the allocations and frees of torch's CPU and CUDA allocators.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <vector>

namespace contprof::torch {

// The CPU allocator's reports to the profiler would do, but asking for those makes it warn about
// every block that is older than the request.

// Called on the allocating thread. A free is negative, and is told only if its allocation was.
using AllocationListener = void (*)(std::int64_t bytes);

inline constexpr const char* kAllocatorLibrary = "libc10.so";

// This is redirect_calls() for the CPU allocator's two functions.
bool redirect_cpu_allocator(void* (*allocate)(std::size_t), std::atomic<void*>& original_allocate,
                            void (*release)(void*), std::atomic<void*>& original_release);

// Null to stop. False if this torch's allocator cannot be heard. Callers take turns.
bool listen_to_cpu_allocator(AllocationListener listener);

// The CUDA allocator is heard through its reports to the profiler. Asking it would mean waiting for
// its lock, which it holds through a hung cudaFree.

struct GpuMemory {
  int device;
  std::uint64_t allocated_bytes;
  std::uint64_t reserved_bytes;
  std::optional<std::uint64_t> retries;
};

// Whether the torch source should begin to listen once torch is there.
inline std::atomic<bool> is_gpu_memory_wanted{true};
// False if torch has loaded no CUDA allocator.
bool listen_to_gpu_allocator();
// The devices on which it has been heard. Never waits.
std::vector<GpuMemory> read_gpu_allocator();
// In a forked child, which cannot use its parent's devices.
void forget_gpu_allocator();

// The reports lack the retries. But a retry gives cached memory back, so read_gpu_allocator()
// calls this when a device's reserve has changed and the main thread has since used the allocator.
// One that only loaded a model is left in peace. It must not wait, and returns false if it is to
// be called again. The answer goes to set_gpu_retries(), at any later time.
inline std::atomic<bool (*)(int device)> ask_for_gpu_retries{nullptr};
void set_gpu_retries(int device, std::uint64_t retries);
// Only such a thread may ask the allocator, since it risks the wait for its lock anyway.
bool this_thread_uses_gpu_allocator();

// Called on the allocating thread, with the allocator's lock held. A free is negative.
inline std::atomic<void (*)(std::int64_t bytes)> gpu_allocation_listener{nullptr};

}  // namespace contprof::torch
