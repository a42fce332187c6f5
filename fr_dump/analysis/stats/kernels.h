// GPU work by name.
#pragma once

#include "fr_dump/analysis/stats/covered_time.h"
#include "fr_dump/analysis/stats/pieces.h"
#include "fr_dump/model/kernel_names.h"
#include "fr_dump/model/totals_by_name.h"

namespace contprof::views {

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
  explicit KernelTable(const CoveredTime& covered) : covered_(covered) {}

  // A kernel, copy or memset.
  void add(const Event& work, PieceSorter& sorter);
  Kernels finish();

 private:
  void add_kernel(std::string_view name, Piece& piece);

  const CoveredTime& covered_;
  KernelNames names_;
  NamedRows<KernelRow> by_name_;
  NamedRows<TransferRow> transfers_;
  Kernels kernels_;
};

}  // namespace contprof::views
