#include "fr_dump/analysis/stats/gpu_time.h"

#include "fr_dump/analysis/stats/covered_time.h"

namespace contprof::views {

bool GpuTime::Device::is_blind() const {
  return sweep.is_on(Piece::Kind::kHole) || sweep.is_on(Piece::Kind::kGpuGap);
}

void GpuTime::Device::note_work() {
  if (has_worked) {
    time.idle_ms += idle_since_ms;
    time.unrecorded_ms += unrecorded_since_ms;
  }
  has_worked = true;
  idle_since_ms = unrecorded_since_ms = 0;
}

void GpuTime::Device::advance(std::int64_t ns) {
  sweep.advance(ns, [this](std::int64_t begin_ns, std::int64_t end_ns) {
    const double ms = in_ms(end_ns - begin_ns);
    const bool computes = sweep.is_on(Piece::Kind::kComputeKernel);
    const bool communicates = sweep.is_on(Piece::Kind::kCommunicationKernel);
    const bool transfers = sweep.is_on(Piece::Kind::kTransfer);
    if (is_blind()) {
      unrecorded_since_ms += ms;
    } else if (computes || communicates || transfers) {
      note_work();
      time.busy_ms += ms;
      if (computes) time.compute_ms += ms;
      if (communicates) time.communication_ms += ms;
      if (transfers) time.memory_ms += ms;
      if (computes && communicates) time.overlap_ms += ms;
    } else {
      idle_since_ms += ms;
    }
  });
}

void GpuTime::sweep(const Piece& piece) {
  constexpr std::size_t kMostDevices = 256;
  if (piece.kind == Piece::Kind::kHole || piece.kind == Piece::Kind::kGpuGap) {
    blank_.sweep.add(piece);
    for (auto& [number, device] : devices_) {
      device.advance(piece.start_ns);
      device.sweep.add(piece);
    }
  } else if (piece.is_gpu_work() &&
             (devices_.size() < kMostDevices || devices_.contains(piece.place))) {
    Device& device = devices_.try_emplace(piece.place, blank_).first->second;
    device.advance(piece.start_ns);
    device.sweep.add(piece);
    if (!device.is_blind()) device.note_work();
  }
}

std::vector<DeviceTime> GpuTime::finish() {
  std::vector<DeviceTime> times;
  for (auto& [number, device] : devices_) {
    device.advance(INT64_MAX);
    device.time.device = number;
    if (device.has_worked) times.push_back(device.time);
  }
  return times;
}

}  // namespace contprof::views
