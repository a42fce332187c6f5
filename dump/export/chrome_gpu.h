#pragma once

#include <cstdint>
#include <map>
#include <tuple>
#include <vector>

#include "dump/export/chrome_process.h"
#include "dump/export/chrome_writer.h"
#include "dump/export/tracks.h"
#include "dump/gpu/gpu_links.h"
#include "dump/gpu/kernel_names.h"

namespace contprof {

// The GPU's part of a Chrome trace. As in torch.profiler's, each device is a process, each
// stream a thread, and an arrow leads from each launch to its work.
class ChromeGpu {
 public:
  ChromeGpu(const GpuLinks& links, ChromeWriter& out, Tracks& tracks, ChromeProcess& process)
      : links_(links), out_(out), tracks_(tracks), process_(process), pid_(process.pid()) {}

  void write_call(Ordinal ordinal, const Event& event);
  void write_work(Ordinal ordinal, const Event& event);

 private:
  ChromeTrack track_for(const GpuLinks::Work& work);
  void write_arrow(const GpuLinks::Call& call, const GpuLinks::Work& work, ChromeTrack to);

  const GpuLinks& links_;
  ChromeWriter& out_;
  Tracks& tracks_;
  ChromeProcess& process_;
  std::uint32_t pid_;
  KernelNames names_;
  // By device, stream, kind and row.
  std::map<std::tuple<std::uint32_t, std::uint32_t, Category, std::uint32_t>, std::uint32_t> rows_;
  std::vector<bool> has_arrow_;  // by a call's ordinal
};

}  // namespace contprof
