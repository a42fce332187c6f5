#include "recorder/sources/torch/gpu_allocator.h"

#include <unistd.h>

#include <array>
#include <utility>

#include "recorder/ring/thread_names.h"
#include "recorder/sources/torch/redirect.h"

namespace contprof {
namespace {
namespace gpu_reports {

constexpr auto kUnordered = std::memory_order_relaxed;

// c10::Device, which comes in one register: a byte for the type, then one for the index.
using Device = std::uint64_t;

struct alignas(64) Totals {
  std::atomic<bool> is_heard;
  std::atomic<bool> reserve_changed;  // since the main thread last reported
  std::atomic<bool> is_time_to_ask;
  std::atomic<std::uint64_t> allocated;
  std::atomic<std::uint64_t> reserved;
  std::atomic<std::uint64_t> retries_plus_one;
};

std::array<Totals, 64> devices{};
std::atomic<void*> torchs_report{nullptr};
// Nothing until this thread's first report.
constinit thread_local std::optional<bool> is_main_thread;

void report(void* block, std::int64_t bytes, std::size_t allocated, std::size_t reserved,
            Device device) {
  if (!is_main_thread) is_main_thread = std::cmp_equal(this_thread_id(), getpid());
  if (const std::size_t index = device >> 8 & 0xff; index < devices.size()) {
    Totals& totals = devices[index];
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

bool listen_to_gpu_allocator() {
  return redirect_calls("libc10_cuda.so", "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE",
                        reinterpret_cast<void*>(gpu_reports::report), gpu_reports::torchs_report);
}

std::vector<GpuMemory> read_gpu_allocator() {
  std::vector<GpuMemory> found;
  for (int device = 0; device < static_cast<int>(gpu_reports::devices.size()); ++device) {
    gpu_reports::Totals& totals = gpu_reports::devices[device];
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
  for (gpu_reports::Totals& totals : gpu_reports::devices) {
    if (totals.is_heard.load()) totals.is_heard.store(false);
  }
}

bool this_thread_uses_gpu_allocator() { return gpu_reports::is_main_thread.has_value(); }

void set_gpu_retries(int device, std::uint64_t retries) {
  gpu_reports::devices.at(device).retries_plus_one.store(retries + 1);
}

}  // namespace contprof
