// An OperatorTable adds up ops by name and by input shape.
#pragma once

#include "fr_dump/analysis/stats/sweep_line.h"
#include "fr_dump/model/gpu_links.h"
#include "fr_dump/model/slice_stream.h"
#include "fr_dump/model/totals_by_name.h"

namespace contprof::stats {

struct OpRow : Timing {
  std::string shapes;  // with `types`, only in the table by shape
  std::string types;
  double self_ms = 0;  // without the ops inside it
  double gpu_ms = 0;   // of the work that it launched itself
  double tensor_core_ms = 0;
  double allocated_bytes = 0;
  double freed_bytes = 0;
};

struct Operators {
  std::uint64_t count = 0;
  double self_ms = 0;
  TopRows<OpRow> by_name;   // by self, total or GPU time or memory, whichever is the greater share
  TopRows<OpRow> by_shape;  // empty unless shapes were recorded
};

class OperatorTable {
 public:
  explicit OperatorTable(const IntervalSet& covered) : covered_(covered) {}

  void add_op(const Event& op, IntervalSorter& sorter);
  void add_call(const Event& call) { links_.add(call); }
  void add_work(const Event& work, bool uses_tensor_cores);
  // It gives `sorter` the outermost ops.
  Operators finish(IntervalSorter& sorter);

 private:
  static constexpr std::uint32_t kShaped = 1U << 31;  // marks a row of the table by shape
  static constexpr std::uint32_t kNoRow = UINT32_MAX;

  struct ShapeRow : OpRow {
    std::uint32_t name_row = 0;
  };
  // A launch does not nest, and its order is the index of its work.
  struct OpOrLaunch : Slice {
    std::uint32_t row = kNoRow;
  };

  template <typename Change>
  void change(std::uint32_t row, const Change& apply);
  std::uint32_t row_with_args(const Event& op, std::uint32_t name_row, double ms);
  void nest(IntervalSorter& sorter);

  const IntervalSet& covered_;
  TotalsByName<OpRow> by_name_;
  TotalsByName<ShapeRow> by_shape_;  // named by the op, its shapes and its types
  std::string key_;
  std::int64_t ordinal_ = 0;
  SliceStream<OpOrLaunch> slices_{{.memory_bytes = std::size_t{32} << 20}};
  GpuLinks links_;
  SpillVector<bool> uses_tensor_cores_;  // by work
};

}  // namespace contprof::stats
