#include "dump/export/chrome_gpu.h"

#include "recorder/cuda/call_kind.h"

namespace contprof {
namespace {

constexpr std::uint32_t kNoStream = 0xffffffff;

std::string_view category_name(Category category) {
  switch (category) {
    case Category::kKernel:
      return "kernel";
    case Category::kMemcpy:
      return "gpu_memcpy";
    case Category::kMemset:
      return "gpu_memset";
    case Category::kGpuSync:
      return "cuda_sync";
    default:
      return "gpu_pending";
  }
}

void add_bandwidth(Json& args, const Event& transfer) {
  for_each_arg(transfer.args, [&](std::string_view key, const ArgValue& value) {
    const auto* bytes = std::get_if<std::int64_t>(&value);
    if (key != "bytes" || bytes == nullptr) return;
    const auto ns = static_cast<double>(transfer.end_ns - transfer.start_ns);
    args.field("memory bandwidth (GB/s)", ns > 0 ? static_cast<double>(*bytes) / ns : 0);
  });
}

}  // namespace

void ChromeGpu::write_call(Ordinal ordinal, const Event& event) {
  const GpuLinks::Call* call = links_.call(ordinal);
  if (call == nullptr) return;
  const std::uint32_t track = call->nests ? tracks_.single(event.tid, TrackRole::kThread)
                                          : tracks_.with_room(event.tid, TrackRole::kOverlapping,
                                                              event.start_ns, event.end_ns);
  Json& json = out_.slice(cuda::is_runtime_call(event.name) ? "cuda_runtime" : "cuda_driver",
                          event.name, {pid_, track}, event.start_ns, event.end_ns);
  json.key("args").open('{').field("correlation", call->correlation).fields(event.args);
  if (call->owner != 0) json.field("External id", call->owner);
  if (call->pending) json.field("pending", true);
  if ((event.flags & kUnfinished) != 0) json.field("unfinished", true);
  json.close('}');
  out_.done();
}

void ChromeGpu::write_work(Ordinal ordinal, const Event& event) {
  const GpuLinks::Work* work = links_.work(ordinal);
  if (work == nullptr) return;
  const GpuLinks::Call* launch = links_.launch_of(*work);
  const ChromeTrack track = track_for(*work);
  Json& json = out_.slice(category_name(event.category), names_.readable(event.name), track,
                          event.start_ns, event.end_ns);
  json.key("args").open('{').fields(event.args);
  // Tools such as HolisticTraceAnalysis take any stream but -1 for time in which the GPU is busy.
  const std::int64_t stream = work->stream == kNoStream ? -1 : std::int64_t{work->stream};
  json.field("stream", stream).field("correlation", work->correlation);
  if (launch != nullptr && launch->owner != 0) {
    json.field("External id", launch->owner).field("launched by", links_.owner_name(*launch));
  }
  if (event.category == Category::kMemcpy || event.category == Category::kMemset) {
    add_bandwidth(json, event);
  }
  if (event.category == Category::kGpuSync) json.field("cuda_sync_kind", event.name);
  if (event.category == Category::kGpuPending) json.field("pending", !work->overtaken);
  if ((event.flags & kUnfinished) != 0) json.field("unfinished", true);
  json.close('}');
  out_.done();
  if (launch != nullptr && event.category != Category::kGpuSync) write_arrow(*launch, *work, track);
}

void ChromeGpu::write_arrow(const GpuLinks::Call& call, const GpuLinks::Work& work,
                            ChromeTrack to) {
  if (!call.nests) return;  // it is on another track than its thread's
  // An id serves one arrow, and all the kernels of a graph's replay share a correlation id.
  if (call.ordinal >= has_arrow_.size()) has_arrow_.resize(2 * std::size_t{call.ordinal});
  const std::uint64_t id = process_.flow_id(
      has_arrow_[call.ordinal] ? std::uint64_t{1} << 32 | work.ordinal : call.correlation);
  has_arrow_[call.ordinal] = true;
  // Clocks can disagree a little, and viewers refuse an arrow that points back in time.
  if (work.start_ns < call.start_ns) return;
  out_.point("s", "ac2g", "ac2g", {pid_, call.tid}, call.start_ns).field("id", id);
  out_.done();
  out_.point("f", "ac2g", "ac2g", to, work.start_ns).field("id", id).field("bp", "e");
  out_.done();
}

ChromeTrack ChromeGpu::track_for(const GpuLinks::Work& work) {
  const std::uint32_t pid = process_.device_pid(work.device, out_);
  const bool apart = work.category == Category::kGpuSync || work.category == Category::kGpuPending;
  const bool is_stream_itself =
      !apart && work.row == 0 && work.stream != 0 && work.stream < kFirstMadeUpId;
  const auto [row, is_new] = rows_.try_emplace(
      {work.device, work.stream, apart ? work.category : Category::kKernel, work.row},
      is_stream_itself ? work.stream
                       : kFirstMadeUpId + 65536 + static_cast<std::uint32_t>(rows_.size()));
  const ChromeTrack track{pid, row->second};
  if (is_new) {
    std::string name =
        work.stream == kNoStream ? "device" : "stream " + std::to_string(work.stream);
    if (work.category == Category::kGpuSync) name += ": waits";
    if (work.category == Category::kGpuPending) name += ": pending";
    if (!apart && work.row != 0) name += ": overlapping";
    out_.metadata("thread_name", track, "name", name);
    out_.metadata("thread_sort_index", track, "sort_index", std::min(work.stream, kFirstMadeUpId));
  }
  return track;
}

}  // namespace contprof
