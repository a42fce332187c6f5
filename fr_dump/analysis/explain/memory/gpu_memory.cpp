#include "fr_dump/analysis/explain/memory/gpu_memory.h"

#include <fmt/core.h>

#include <algorithm>

#include "fr_dump/analysis/explain/memory/growth_parts.h"
#include "fr_dump/model/wording.h"

namespace contprof::explain {
namespace {
namespace on_gpu {

// A context, NCCL and the math libraries take up to this outside torch's allocator.
constexpr std::int64_t kMostOfOwnContext = std::int64_t{3} << 30;

struct Reason {
  std::string text;
  std::string advice;
  bool is_full = false;
};

std::string size(std::int64_t bytes) { return size_text(static_cast<double>(bytes)); }

Reason fragmented(const GpuSnapshot& gpu) {
  const std::int64_t cached = gpu.reserved - gpu.allocated;
  if (gpu.free_in_pools > cached / 2) {
    return {size(gpu.free_in_pools) + " is free but kept in private pools, as for CUDA graphs",
            "capture fewer graphs, or let them share one pool"};
  }
  return {fmt::format("torch's memory is fragmented: {} is free, in pieces of at most {}",
                      size(cached), size(gpu.largest_free)),
          gpu.is_expandable ? "keep fewer small tensors among large short-lived ones"
                            : "set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"};
}

std::string taken(const GpuSnapshot& gpu) {
  const double share = static_cast<double>(gpu.allocated) /
                       static_cast<double>(std::max<std::int64_t>(gpu.reserved, 1));
  return fmt::format("tensors take {}, which is {} of what torch has reserved", size(gpu.allocated),
                     share_text(share));
}

Reason full(const GpuSnapshot& gpu) {
  return {"torch's memory is full: " + taken(gpu),
          "hold less at once, as with a smaller batch, checkpointing or offloading", true};
}

Reason reason_for(const GpuSnapshot& gpu, const GpuSnapshot::Request& request) {
  const std::int64_t cached = gpu.reserved - gpu.allocated;
  const std::int64_t outside = request.device_total - request.device_free - gpu.reserved;
  const std::int64_t lacking = request.bytes - request.device_free;
  if (request.device_total != 0 && request.bytes > request.device_total) {
    return {fmt::format("that one request is more than the {} that it can have in all",
                        size(request.device_total)),
            "look at the sizes of that line's inputs, as for a huge batch or a broadcast"};
  }
  // The allocator rounds a segment up, by as much as this.
  if (lacking < -20 * memory::kMiB && request.device_total != 0 &&
      gpu.reserved + request.bytes > request.device_total) {
    return {fmt::format("it has reached the {} that set_per_process_memory_fraction() allows",
                        size(request.device_total)),
            "raise that fraction, or hold less at once", true};
  }
  if (outside > std::max({kMostOfOwnContext, request.device_total / 8, lacking, cached})) {
    return {fmt::format("{} of its {} is taken outside torch's allocator, most likely by another "
                        "process",
                        size(outside), size(request.device_total)),
            "see who uses that GPU with nvidia-smi; every rank must keep to its own"};
  }
  return cached >= std::max(lacking, gpu.reserved / 20) ? fragmented(gpu) : full(gpu);
}

}  // namespace on_gpu
}  // namespace

Finding explain_snapshot(const GpuSnapshot& gpu, const memory::History& history) {
  using on_gpu::size;
  Finding finding;
  finding.cause = Cause::kMemory;
  finding.verdict = Verdict::kMemory;
  finding.bytes = static_cast<double>(gpu.allocated);
  on_gpu::Reason reason;
  if (const std::optional<GpuSnapshot::Request>& request = gpu.request) {
    const CodePath path = path_of(request->stack);
    path.point(finding);
    reason = on_gpu::reason_for(gpu, *request);
    finding.summary = fmt::format("GPU {} ran out of memory for {}{}, and {}", gpu.device,
                                  size(request->bytes), path.in_text(), reason.text);
    finding.evidence.push_back(
        fmt::format("torch had reserved {}, of which tensors took {}; the GPU had {} free",
                    size(gpu.reserved), size(gpu.allocated), size(request->device_free)));
  } else {
    // Free memory is only a cache, until a request does not fit into it.
    const bool has_gaps =
        gpu.reserved - gpu.allocated > std::max(gpu.reserved / 5, 4 * gpu.largest_free);
    reason = has_gaps ? on_gpu::fragmented(gpu) : on_gpu::full(gpu);
    if (!has_gaps && gpu.allocated < gpu.reserved * 9 / 10) reason.text = on_gpu::taken(gpu);
    finding.summary = fmt::format("on GPU {}, {}", gpu.device, reason.text);
    finding.evidence.emplace_back(
        "the snapshot has no failed request, and does not say how large the GPU is");
  }
  finding.advice = reason.advice;

  const std::vector<Holder> holders = holders_among(gpu.sites);
  for (std::size_t i = 0; i < std::min<std::size_t>(holders.size(), 5); ++i) {
    const Holder& holder = holders[i];
    if (holder.bytes < holders.front().bytes / 50) break;
    std::string line = size_text(holder.bytes) + " is held, " + holder.place();
    if (holder.path.lines.size() > 1) line += ", from " + place_text(holder.path.lines[1]);
    if (i == 0 && reason.is_full) {
      finding.summary += "; " + line;
      holder.path.point(finding);
    } else {
      finding.evidence.push_back(std::move(line));
    }
  }
  if (holders.empty())
    finding.evidence.emplace_back(
        "it has no stacks; torch.cuda.memory._record_memory_history() would name the lines");
  if (const auto growth = memory::find_growth(history, &memory::Row::gpu);
      growth && !growth->has_ended) {
    finding.evidence.insert(finding.evidence.begin(),
                            "its tensors had grown by " + rate_text(history, *growth));
    if (reason.is_full && growth->seconds() > 10 && growth->bytes > finding.bytes / 5)
      finding.advice = "this looks like a leak: a result stored without detach() keeps its graph";
  }
  if (!gpu.left_out.empty()) finding.evidence.push_back("the snapshot lacks " + gpu.left_out);
  return finding;
}

}  // namespace contprof::explain
