#include <cmath>
#include <optional>

#include "base/text.h"
#include "fr_dump/analysis/stats/stats.h"

namespace contprof::stats {
namespace {

using Advice = std::optional<Recommendation>;

double share_of(double part, double whole) { return whole > 0 ? part / whole : 0; }
std::string percent(double share) { return std::to_string(std::lround(100 * share)) + "%"; }

// "40% of a step's time (8 ms of 20 ms)"
std::string part_of_step(const Steps& steps, double ms) {
  const auto count = static_cast<double>(steps.usual.count);
  return percent(share_of(ms, steps.usual.total_ms())) +
         (steps.unit.empty() ? " of the recording (" : " of the usual " + steps.unit + " (") +
         format_ms(ms / count) + " of " + format_ms(steps.usual.total_ms() / count) + ")";
}

DeviceTime all_devices(const Stats& stats) {
  DeviceTime all;
  for (const DeviceTime& device : stats.devices) {
    all.busy_ms += device.busy_ms;
    all.idle_ms += device.idle_ms;
  }
  return all;
}

Advice on_loading(const Stats& stats) {
  const StepTime& time = stats.steps.usual;
  const double share = share_of(time.loader_ms, time.total_ms());
  if (share < 0.1) return std::nullopt;
  const bool has_workers = stats.input.in_process_ms < stats.input.waits.sum / 2;
  return Recommendation{
      "data_loader",
      has_workers ? "Give the DataLoader more workers and persistent_workers=True, or make a "
                    "sample cheaper to load."
                  : "Load batches in the background: give the DataLoader num_workers above 0.",
      "Waiting for the DataLoader takes " + part_of_step(stats.steps, time.loader_ms) +
          (has_workers ? "." : ", and it has no workers."),
      share};
}

Advice on_communication(const Stats& stats) {
  const StepTime& time = stats.steps.usual;
  const double share = share_of(time.communication_ms, time.total_ms());
  if (share < 0.15) return std::nullopt;
  return Recommendation{"communication",
                        "See under Ranks whether this rank waits for a slower one. If not, "
                        "communicate less often (accumulate gradients under no_sync), or in a "
                        "smaller type.",
                        "Communication that no compute hides takes " +
                            part_of_step(stats.steps, time.communication_ms) + ".",
                        share};
}

Advice on_idle_gpu(const Stats& stats) {
  const StepTime& time = stats.steps.usual;
  const Kernels& kernels = stats.kernels;
  // Between a server's requests, an idle GPU is no fault.
  if (!stats.steps.is_of_gpu || stats.steps.unit.empty() || kernels.count == 0) return std::nullopt;
  const double share = share_of(time.idle_ms, time.total_ms());
  if (share < 0.3) return std::nullopt;
  const double mean_ms = kernels.total_ms / static_cast<double>(kernels.count);
  return Recommendation{
      "gpu_idle",
      mean_ms < 0.1 ? "The CPU does not keep the GPU busy. Launch fewer and larger kernels: "
                      "larger batches, torch.compile or CUDA graphs."
                    : "The CPU does not keep the GPU busy. See in the timeline what it does "
                      "between kernels, such as waiting in .item() or .cpu().",
      "The GPU is idle for " + part_of_step(stats.steps, time.idle_ms) +
          ". The mean kernel takes " + format_ms(mean_ms) + ".",
      share};
}

Advice on_tensor_cores(const Stats& stats) {
  const Kernels& kernels = stats.kernels;
  const double share = share_of(kernels.plain_matrix_ms, kernels.total_ms);
  if (share < 0.2) return std::nullopt;
  const DeviceTime gpu = all_devices(stats);
  return Recommendation{"tensor_cores",
                        "Use Tensor Cores: run under torch.autocast, or allow TF32 with "
                        "torch.set_float32_matmul_precision(\"high\").",
                        "Matrix products and convolutions without them take " + percent(share) +
                            " of kernel time (" + format_ms(kernels.plain_matrix_ms) + " of " +
                            format_ms(kernels.total_ms) + ").",
                        share * share_of(gpu.busy_ms, gpu.span_ms())};
}

Advice on_pageable_copies(const Stats& stats) {
  double ms = 0;
  for (const TransferRow& row : stats.kernels.transfers.rows) {
    if (row.name.find("Pageable") != std::string::npos) ms += row.total_ms;
  }
  const DeviceTime gpu = all_devices(stats);
  if (share_of(ms, gpu.busy_ms) < 0.1) return std::nullopt;
  return Recommendation{"pinned_memory",
                        "Copy from pinned memory: pin_memory=True in the DataLoader, and "
                        "non_blocking=True in .to().",
                        "Copies of pageable memory take " + format_ms(ms) +
                            ", while the GPU is busy for " + format_ms(gpu.busy_ms) + " in all.",
                        share_of(ms, gpu.span_ms())};
}

Advice on_allocator(const Stats& stats) {
  double retries = 0;
  for (const Trend& counter : stats.counters.rows) {
    if (counter.name.ends_with(" alloc_retries")) retries += counter.last - counter.first;
  }
  if (!(retries >= 1 && retries < 1e15)) return std::nullopt;
  return Recommendation{"allocator",
                        "GPU memory is nearly full or fragmented. Use a smaller batch, or set "
                        "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.",
                        "Allocations that had to empty the allocator's cache and try again: " +
                            std::to_string(std::llround(retries)) + ".",
                        0.1};  // a retry's time is not recorded
}

Advice on_garbage(const Stats& stats) {
  const StepTime& time = stats.steps.usual;
  const double share = share_of(time.gc_ms, time.total_ms());
  // Without steps, it cannot be told from the collections of a start-up.
  if (share < 0.05 || stats.steps.unit.empty()) return std::nullopt;
  return Recommendation{
      "gc", "Call gc.freeze() once the program has started, or raise gc.set_threshold.",
      "Garbage collection takes " + part_of_step(stats.steps, time.gc_ms) + ".", share};
}

Advice on_recompiling(const Stats& stats) {
  if (stats.recompilations.rows.empty()) return std::nullopt;
  const Timing& worst = stats.recompilations.rows.front();
  if (worst.count < 2) return std::nullopt;
  return Recommendation{"recompile",
                        "Keep torch.compile from recompiling: pad inputs to a few sizes, or pass "
                        "dynamic=True. The timeline has each reason.",
                        worst.name + " was recompiled " + std::to_string(worst.count) +
                            " times, which took " + format_ms(worst.total_ms) + ".",
                        share_of(worst.total_ms, 1e3 * stats.covered.window.seconds())};
}

}  // namespace

std::vector<Recommendation> recommend(const Stats& stats) {
  constexpr std::size_t kMostGiven = 4;
  std::vector<Recommendation> all;
  for (const auto rule : {on_loading, on_communication, on_idle_gpu, on_tensor_cores,
                          on_pageable_copies, on_allocator, on_garbage, on_recompiling}) {
    if (Advice advice = rule(stats)) all.push_back(std::move(*advice));
  }
  std::stable_sort(all.begin(), all.end(),
                   [](const auto& a, const auto& b) { return a.share > b.share; });
  all.resize(std::min(all.size(), kMostGiven));
  return all;
}

}  // namespace contprof::stats
