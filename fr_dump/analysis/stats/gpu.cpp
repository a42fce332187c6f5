#include "fr_dump/analysis/stats/gpu.h"

#include "recorder/args.h"
#include "recorder/event_names.h"

namespace contprof::stats {
namespace {

bool mentions(std::string_view name, std::initializer_list<std::string_view> words) {
  return std::any_of(words.begin(), words.end(), [name](std::string_view word) {
    return name.find(word) != std::string_view::npos;
  });
}

// No record says which instructions a kernel ran, but the libraries' names do: they have the kind
// of instruction, or its shape (m16n8k8 is 1688).
KernelRow judged_by_name(std::string_view name) {
  KernelRow row;
  row.uses_tensor_cores =
      mentions(name, {"tensorop",  "TensorOp",  "hmma",   "imma_",  "wmma",        "gmma",
                      "xmma",      "nvjet",     "h884",   "s884",   "d884",        "h1688",
                      "s1688",     "c1688",     "h16816", "s16816", "i8816",       "i16832",
                      "flash_fwd", "flash_bwd", "fmha_",  "_sdpa_", "FlashAttnFwd"}) &&
      !mentions(name, {"ffma", "simt", "_combine_kernel", "_dot_do_o_", "_convert_dq_"});
  row.is_matrix_work = mentions(name, {"gemm", "Gemm", "scudnn", "convolve", "winograd"}) &&
                       !mentions(name, {"fbgemm"});
  return row;
}

}  // namespace

bool KernelTable::add(const Event& work, IntervalSorter& sorter) {
  Interval interval{work.start_ns, work.end_ns, Interval::Kind::kTransfer};
  interval.place = device_of(work);
  bool uses_tensor_cores = false;
  if (work.category == Category::kKernel) {
    uses_tensor_cores = add_kernel(names_.readable(work.name), interval);
  } else if (covered_.meets(time_of(work))) {
    const double ms = time_of(work).ms();
    TransferRow& row = transfers_.at(work.name, ms);
    row.add(ms);
    row.bytes += number_arg(work.args, "bytes").value_or(0);
  }
  sorter.add(interval);
  return uses_tensor_cores;
}

bool KernelTable::add_kernel(std::string_view name, Interval& interval) {
  const bool communicates = name.starts_with("nccl") || name.starts_with("void nccl");
  interval.kind =
      communicates ? Interval::Kind::kCommunicationKernel : Interval::Kind::kComputeKernel;
  const Period time{interval.start_ns, interval.end_ns};
  if (!covered_.meets(time)) return false;
  const double ms = covered_.ms_within(time);
  KernelRow& row = by_name_.at(name, ms);
  const bool is_shared = by_name_.is_shared(row);
  KernelRow judged;
  if (row.count == 0 || is_shared) judged = judged_by_name(name);
  if (row.count == 0 && !is_shared) {
    row.uses_tensor_cores = judged.uses_tensor_cores;
    row.is_matrix_work = judged.is_matrix_work;
  }
  const KernelRow& kind = is_shared ? judged : row;
  row.add(ms);

  ++kernels_.count;
  kernels_.total_ms += ms;
  if (name.starts_with(kWholeGraphPrefix)) kernels_.whole_graph_ms += ms;
  if (communicates) kernels_.communication_ms += ms;
  if (kind.uses_tensor_cores) kernels_.tensor_core_ms += ms;
  if (kind.is_matrix_work && !kind.uses_tensor_cores) kernels_.plain_matrix_ms += ms;
  return kind.uses_tensor_cores;
}

Kernels KernelTable::finish() {
  kernels_.by_name = by_name_.longest(200);
  kernels_.transfers = transfers_.longest(20);
  return std::move(kernels_);
}

bool GpuTime::Device::is_blind() const {
  return sweep.is_on(Interval::Kind::kHole) || sweep.is_on(Interval::Kind::kGpuGap);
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
    const double ms = to_ms(end_ns - begin_ns);
    const bool computes = sweep.is_on(Interval::Kind::kComputeKernel);
    const bool communicates = sweep.is_on(Interval::Kind::kCommunicationKernel);
    const bool transfers = sweep.is_on(Interval::Kind::kTransfer);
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

void GpuTime::sweep(const Interval& interval) {
  constexpr std::size_t kMostDevices = 256;
  if (interval.kind == Interval::Kind::kHole || interval.kind == Interval::Kind::kGpuGap) {
    blank_.sweep.add(interval);
    for (auto& [number, device] : devices_) {
      device.advance(interval.start_ns);
      device.sweep.add(interval);
    }
  } else if (interval.is_gpu_work() &&
             (devices_.size() < kMostDevices || devices_.contains(interval.place))) {
    Device& device = devices_.try_emplace(interval.place, blank_).first->second;
    device.advance(interval.start_ns);
    device.sweep.add(interval);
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

}  // namespace contprof::stats
