#include "fr_dump/output/timeline/trace_gpu.h"

#include "fr_dump/model/conventions.h"
#include "fr_dump/model/slice_stream.h"
#include "fr_dump/output/common/trace_events.h"

namespace contprof::timeline {
namespace {

void add_bandwidth(TraceArgs& args, const Event& transfer) {
  const std::optional<double> bytes = number_arg(transfer.args, "bytes");
  const auto ns = static_cast<double>(transfer.end_ns - transfer.start_ns);
  if (bytes) args.add("memory bandwidth (GB/s)", ns > 0 ? *bytes / ns : 0.0);
}

SlicePlace place_of_call(const GpuLinks::Call& call, TraceTrack track) {
  Event event;
  event.category = Category::kCudaCall;
  return {track, call.start_ns, call.end_ns, nesting_order(event, call.ordinal)};
}

}  // namespace

void TraceGpu::write_call(Ordinal ordinal, const Event& event) {
  const GpuLinks::Call* call = links_.call(ordinal);
  if (call == nullptr) return;
  const std::uint32_t track = call->nests ? tracks_.single(event.tid, TrackRole::kThread)
                                          : tracks_.with_room(event.tid, TrackRole::kOverlapping,
                                                              event.start_ns, event.end_ns);
  args_.of(event.args).add("correlation", call->correlation);
  if (call->owner != 0) args_.add("External id", call->owner);
  args_.mark("pending", call->pending).mark("unfinished", (event.flags & kUnfinished) != 0);
  out_.slice({trace_category(event), event.name, place_of_call(*call, {pid_, track})}, args_);
}

void TraceGpu::write_work(Ordinal ordinal, const Event& event) {
  const GpuLinks::Work* work = links_.work(ordinal);
  if (work == nullptr) return;
  const GpuLinks::Call* launch = links_.launch_of(*work);

  args_.of(event.args).add("stream", stream_of(event)).add("correlation", work->correlation);
  if (launch != nullptr && launch->owner != 0) {
    args_.add("External id", launch->owner).add("launched by", links_.owner_name(*launch));
  }
  if (event.category == Category::kMemcpy || event.category == Category::kMemset) {
    add_bandwidth(args_, event);
  }
  if (event.category == Category::kGpuSync) args_.add("cuda_sync_kind", event.name);
  if (event.category == Category::kGpuPending) args_.add("pending", !work->overtaken);
  args_.mark("unfinished", (event.flags & kUnfinished) != 0);
  const SlicePlace place{track_for(*work), event.start_ns, event.end_ns, ordinal};
  out_.slice({trace_category(event), names_.readable(event.name), place, arrow_to(*work)}, args_);
}

std::optional<TraceArrow> TraceGpu::arrow_to(const GpuLinks::Work& work) const {
  const GpuLinks::Call* call = links_.launch_of(work);
  if (call == nullptr || work.category == Category::kGpuSync) return std::nullopt;
  if (!call->nests) return std::nullopt;  // it is on another track than its thread's
  // Clocks can disagree a little, and viewers refuse an arrow that points back in time.
  if (work.start_ns < call->start_ns) return std::nullopt;
  // An id serves one arrow, and all the kernels of a graph's replay share a correlation id.
  const std::uint64_t id = work.is_first ? work.correlation : std::uint64_t{1} << 32 | work.ordinal;
  return TraceArrow{process_.flow_id(id), place_of_call(*call, {pid_, call->tid}),
                    call->ordinal > work.ordinal};
}

TraceTrack TraceGpu::track_for(const GpuLinks::Work& work) {
  const std::uint32_t pid = process_.device_pid(work.device, out_);
  const bool apart = work.category == Category::kGpuSync || work.category == Category::kGpuPending;
  const bool is_stream_itself =
      !apart && work.row == 0 && work.stream != 0 && work.stream < kFirstMadeUpId;
  const auto [row, is_new] = rows_.try_emplace(
      {work.device, work.stream, apart ? work.category : Category::kKernel, work.row},
      is_stream_itself ? work.stream
                       : kFirstMadeUpId + 65536 + static_cast<std::uint32_t>(rows_.size()));
  const TraceTrack track{pid, row->second, /*on_device=*/true};
  if (is_new) {
    std::string name =
        work.stream == kNoStream ? "device" : "stream " + std::to_string(work.stream);
    if (work.category == Category::kGpuSync) name += ": waits";
    if (work.category == Category::kGpuPending) name += ": pending";
    if (!apart && work.row != 0) name += ": overlapping";
    out_.name_track(track, name, std::min(work.stream, kFirstMadeUpId));
  }
  return track;
}

}  // namespace contprof::timeline
