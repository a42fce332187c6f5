#include "fr_dump/analysis/stats/recommendations.h"

#include <cmath>
#include <optional>

#include "base/text.h"

namespace contprof::views {
namespace {

using Advice = std::optional<Recommendation>;

double share_of(double part, double whole) { return whole > 0 ? part / whole : 0; }
std::string percent(double share) { return std::to_string(std::lround(100 * share)) + "%"; }
std::string duration(double ms) { return format_seconds(ms / 1e3); }

// "40% of a step's time (8 ms of 20 ms)"
std::string part_of_step(const Steps& steps, double ms) {
  const auto count = static_cast<double>(steps.usual.count);
  return percent(share_of(ms, steps.usual.total_ms())) +
         (steps.unit.empty() ? " of the recording (" : " of the usual " + steps.unit + " (") +
         duration(ms / count) + " of " + duration(steps.usual.total_ms() / count) + ")";
}

DeviceTime all_devices(const Views& views) {
  DeviceTime all;
  for (const DeviceTime& device : views.devices) {
    all.busy_ms += device.busy_ms;
    all.idle_ms += device.idle_ms;
  }
  return all;
}

Advice on_loading(const Views& views) {
  const StepTime& time = views.steps.usual;
  const double share = share_of(time.loader_ms, time.total_ms());
  if (share < 0.1) return std::nullopt;
  const bool has_workers = views.input.in_process_ms < views.input.waits.sum / 2;
  return Recommendation{
      "data_loader",
      has_workers ? "Give the DataLoader more workers and persistent_workers=True, or make a "
                    "sample cheaper to load."
                  : "Load batches in the background: give the DataLoader num_workers above 0.",
      "Waiting for it takes " + part_of_step(views.steps, time.loader_ms) +
          (has_workers ? "." : ", and it has no workers."),
      share};
}

Advice on_communication(const Views& views) {
  const StepTime& time = views.steps.usual;
  const double share = share_of(time.communication_ms, time.total_ms());
  if (share < 0.15) return std::nullopt;
  return Recommendation{"communication",
                        "See under Ranks whether this rank waits for a slower one. If not, "
                        "communicate less often (accumulate gradients under no_sync), or in a "
                        "smaller type.",
                        "Communication that no compute hides takes " +
                            part_of_step(views.steps, time.communication_ms) + ".",
                        share};
}

Advice on_idle_gpu(const Views& views) {
  const StepTime& time = views.steps.usual;
  const Kernels& kernels = views.kernels;
  // Between a server's requests, an idle GPU is no fault.
  if (!views.steps.is_of_gpu || views.steps.unit.empty() || kernels.count == 0) return std::nullopt;
  const double share = share_of(time.idle_ms, time.total_ms());
  if (share < 0.3) return std::nullopt;
  const double mean_ms = kernels.total_ms / static_cast<double>(kernels.count);
  return Recommendation{
      "gpu_idle",
      mean_ms < 0.1 ? "The CPU does not keep the GPU busy. Launch fewer and larger kernels: "
                      "larger batches, torch.compile or CUDA graphs."
                    : "The CPU does not keep the GPU busy. See in the timeline what it does "
                      "between kernels, such as waiting in .item() or .cpu().",
      "The GPU is idle for " + part_of_step(views.steps, time.idle_ms) +
          ". The mean kernel takes " + duration(mean_ms) + ".",
      share};
}

Advice on_tensor_cores(const Views& views) {
  const Kernels& kernels = views.kernels;
  const double share = share_of(kernels.plain_matrix_ms, kernels.total_ms);
  if (share < 0.2) return std::nullopt;
  const DeviceTime gpu = all_devices(views);
  return Recommendation{"tensor_cores",
                        "Use Tensor Cores: run under torch.autocast, or allow TF32 with "
                        "torch.set_float32_matmul_precision(\"high\").",
                        "Matrix products and convolutions without them take " + percent(share) +
                            " of kernel time (" + duration(kernels.plain_matrix_ms) + " of " +
                            duration(kernels.total_ms) + ").",
                        share * share_of(gpu.busy_ms, gpu.span_ms())};
}

Advice on_pageable_copies(const Views& views) {
  double ms = 0;
  for (const TransferRow& row : views.kernels.transfers.rows) {
    if (row.name.find("Pageable") != std::string::npos) ms += row.total_ms;
  }
  const DeviceTime gpu = all_devices(views);
  if (share_of(ms, gpu.busy_ms) < 0.1) return std::nullopt;
  return Recommendation{"pinned_memory",
                        "Copy from pinned memory: pin_memory=True in the DataLoader, and "
                        "non_blocking=True in .to().",
                        "Copies of pageable memory take " + duration(ms) +
                            ", while the GPU is busy for " + duration(gpu.busy_ms) + " in all.",
                        share_of(ms, gpu.span_ms())};
}

Advice on_allocator(const Views& views) {
  double retries = 0;
  for (const Trend& counter : views.counters.rows) {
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

Advice on_garbage(const Views& views) {
  const StepTime& time = views.steps.usual;
  const double share = share_of(time.gc_ms, time.total_ms());
  // Without steps, it cannot be told from the collections of a start-up.
  if (share < 0.05 || views.steps.unit.empty()) return std::nullopt;
  return Recommendation{
      "gc", "Call gc.freeze() once the program has started, or raise gc.set_threshold.",
      "Garbage collection takes " + part_of_step(views.steps, time.gc_ms) + ".", share};
}

Advice on_recompiling(const Views& views) {
  if (views.recompilations.rows.empty()) return std::nullopt;
  const Timing& worst = views.recompilations.rows.front();
  if (worst.count < 2) return std::nullopt;
  return Recommendation{"recompile",
                        "Keep torch.compile from recompiling: pad inputs to a few sizes, or pass "
                        "dynamic=True. The timeline has each reason.",
                        worst.name + " was recompiled " + std::to_string(worst.count) +
                            " times, which took " + duration(worst.total_ms) + ".",
                        share_of(worst.total_ms, 1e3 * views.covered.window.seconds())};
}

}  // namespace

std::vector<Recommendation> recommend(const Views& views) {
  constexpr std::size_t kMostGiven = 4;
  std::vector<Recommendation> all;
  for (const auto rule : {on_loading, on_communication, on_idle_gpu, on_tensor_cores,
                          on_pageable_copies, on_allocator, on_garbage, on_recompiling}) {
    if (Advice advice = rule(views)) all.push_back(std::move(*advice));
  }
  std::stable_sort(all.begin(), all.end(),
                   [](const auto& a, const auto& b) { return a.share > b.share; });
  all.resize(std::min(all.size(), kMostGiven));
  return all;
}

}  // namespace contprof::views
