// TraceGpu lays out the GPU's part of a trace. As in torch.profiler's, each device is a process,
// each stream a thread, and an arrow leads from each launch to its work.
#pragma once

#include <cstdint>
#include <map>
#include <tuple>

#include "fr_dump/model/gpu_links.h"
#include "fr_dump/model/wording.h"
#include "fr_dump/output/timeline/trace_layout.h"
#include "fr_dump/output/timeline/trace_process.h"
#include "fr_dump/output/timeline/tracks.h"

namespace contprof::timeline {

class TraceGpu {
 public:
  TraceGpu(const GpuLinks& links, TraceWriter& out, Tracks& tracks, TraceProcess& process)
      : links_(links), out_(out), tracks_(tracks), process_(process), pid_(process.pid()) {}

  void write_call(Ordinal ordinal, const Event& event);
  void write_work(Ordinal ordinal, const Event& event);

 private:
  TraceTrack track_for(const GpuLinks::Work& work);
  std::optional<TraceArrow> arrow_to(const GpuLinks::Work& work) const;

  const GpuLinks& links_;
  TraceWriter& out_;
  Tracks& tracks_;
  TraceProcess& process_;
  std::uint32_t pid_;
  TraceArgs args_;
  KernelNames names_;
  // By device, stream, kind and row.
  std::map<std::tuple<std::uint32_t, std::uint32_t, Category, std::uint32_t>, std::uint32_t> rows_;
};

}  // namespace contprof::timeline
