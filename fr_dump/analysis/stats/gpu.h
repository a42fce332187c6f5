// These tables have the GPU's work by name, and what each GPU did with its time.
#pragma once

#include <map>
#include <vector>

#include "fr_dump/analysis/stats/sweep_line.h"
#include "fr_dump/model/interval_set.h"
#include "fr_dump/model/totals_by_name.h"
#include "fr_dump/model/wording.h"

namespace contprof::stats {

struct KernelRow : Timing {
  bool uses_tensor_cores = false;
  bool is_matrix_work = false;  // a matrix product or a convolution, which could use them
};

struct TransferRow : Timing {
  double bytes = 0;
};

struct Kernels {
  std::uint64_t count = 0;
  double total_ms = 0;
  double communication_ms = 0;
  double tensor_core_ms = 0;
  double whole_graph_ms = 0;   // whose kernels are not known
  double plain_matrix_ms = 0;  // matrix work without Tensor Cores
  TopRows<KernelRow> by_name;
  TopRows<TransferRow> transfers;
};

class KernelTable {
 public:
  explicit KernelTable(const IntervalSet& covered) : covered_(covered) {}

  // Takes a kernel, copy or memset. Returns whether it uses Tensor Cores.
  bool add(const Event& work, IntervalSorter& sorter);
  Kernels finish();

 private:
  bool add_kernel(std::string_view name, Interval& interval);

  const IntervalSet& covered_;
  KernelNames names_;
  TotalsByName<KernelRow> by_name_;
  TotalsByName<TransferRow> transfers_;
  Kernels kernels_;
};

// What each GPU did with its time.
// From a device's first work to the end of its last, without the time that was not recorded.
// Work that runs side by side counts once.
struct DeviceTime {
  std::uint32_t device = 0;
  double busy_ms = 0;
  double idle_ms = 0;
  double compute_ms = 0;
  double communication_ms = 0;
  double memory_ms = 0;   // copies and memsets
  double overlap_ms = 0;  // of compute and communication
  double unrecorded_ms = 0;

  double span_ms() const { return busy_ms + idle_ms; }
};

class GpuTime {
 public:
  void sweep(const Interval& interval);
  std::vector<DeviceTime> finish();

 private:
  struct Device {
    SweepLine sweep;
    DeviceTime time;
    bool has_worked = false;
    // These count only if more work follows.
    double idle_since_ms = 0;
    double unrecorded_since_ms = 0;

    bool is_blind() const;
    void note_work();
    void advance(std::int64_t ns);
  };

  Device blank_;  // knows the gaps, for a device that is yet to be seen
  std::map<std::uint32_t, Device> devices_;
};

}  // namespace contprof::stats
