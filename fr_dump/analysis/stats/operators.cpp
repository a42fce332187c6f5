#include "fr_dump/analysis/stats/operators.h"

#include "recorder/args.h"

namespace contprof::stats {
namespace {

constexpr std::size_t kOpRows = 300;

template <typename Row>
TopRows<Row> most_telling_ops(const TotalsByName<Row>& table) {
  OpRow most;
  for (const OpRow& row : table.rows()) {
    most.self_ms = std::max(most.self_ms, row.self_ms);
    most.total_ms = std::max(most.total_ms, row.total_ms);
    most.gpu_ms = std::max(most.gpu_ms, row.gpu_ms);
    most.allocated_bytes = std::max(most.allocated_bytes, row.allocated_bytes);
  }
  return table.heaviest(kOpRows, [&most](const OpRow& row) {
    double share = 0;
    for (const auto field : std::initializer_list<double OpRow::*>{
             &OpRow::self_ms, &OpRow::total_ms, &OpRow::gpu_ms, &OpRow::allocated_bytes}) {
      if (most.*field > 0 && row.*field / most.*field > share) share = row.*field / most.*field;
    }
    return share;
  });
}

}  // namespace

template <typename Change>
void OperatorTable::change(std::uint32_t row, const Change& apply) {
  if (row == kNoRow) return;
  if ((row & kShaped) == 0) return apply(by_name_[row]);
  ShapeRow& shaped = by_shape_[row & ~kShaped];
  apply(shaped);
  apply(by_name_[shaped.name_row]);
}

void OperatorTable::add_op(const Event& op, IntervalSorter& sorter) {
  const bool nests = (op.flags & kOverlapping) == 0;
  OpOrLaunch slice{{time_of(op), nesting_order(op, ++ordinal_), op.tid}};
  if (covered_.meets(slice.time)) {
    const double ms = covered_.ms_within(slice.time);
    slice.row = by_name_.index_of(op.name, ms);
    if (!op.args.empty()) slice.row = row_with_args(op, slice.row, ms);
    change(slice.row, [ms](OpRow& row) {
      row.add(ms);
      row.self_ms += ms;
    });
  }
  nests ? slices_.add(slice) : sorter.add({op.start_ns, op.end_ns, Interval::Kind::kOp, op.tid});
}

void OperatorTable::add_work(const Event& work, bool uses_tensor_cores) {
  links_.add(work);
  uses_tensor_cores_.push_back(uses_tensor_cores);
}

std::uint32_t OperatorTable::row_with_args(const Event& op, std::uint32_t name_row, double ms) {
  struct {
    std::string_view shapes, types;
    std::int64_t allocated = 0, freed = 0;
  } args;
  for_each_arg(op.args, [&args](std::string_view key, const ArgValue& value) {
    if (const auto* text = std::get_if<std::string_view>(&value)) {
      if (key == "Input Dims") args.shapes = *text;
      if (key == "Input type") args.types = *text;
    } else if (const auto* number = std::get_if<std::int64_t>(&value)) {
      if (key == "allocated_bytes") args.allocated = *number;
      if (key == "freed_bytes") args.freed = *number;
    }
  });
  std::uint32_t row = name_row;
  if (!args.shapes.empty()) {
    key_.assign(op.name).append(1, '\0').append(args.shapes).append(args.types);
    const std::uint32_t index = by_shape_.index_of(key_, ms);
    ShapeRow& shaped = by_shape_[index];
    if (by_shape_.is_shared(shaped)) {
      shaped.add(ms);
    } else {
      row = index | kShaped;
      if (shaped.count == 0) {
        shaped.shapes = args.shapes;
        shaped.types = args.types;
        shaped.name_row = name_row;
      }
    }
  }
  change(row, [&args](OpRow& totals) {
    totals.allocated_bytes += static_cast<double>(args.allocated);
    totals.freed_bytes += static_cast<double>(args.freed);
  });
  return row;
}

void OperatorTable::nest(IntervalSorter& sorter) {
  links_.join();
  const SpillVector<GpuLinks::Work>& works = links_.works();
  for (std::uint32_t i = 0; i < works.size(); ++i) {
    const GpuLinks::Call* call = links_.launch_of(works[i]);
    if (call != nullptr)
      slices_.add({{{call->start_ns, call->end_ns}, i, call->tid, /*nests=*/false}});
  }
  slices_.drain([&](const OpOrLaunch& slice) {
    const OpOrLaunch* parent = slices_.innermost();
    if (parent == nullptr) {
      if (slice.nests)
        sorter.add({slice.time.begin_ns, slice.time.end_ns, Interval::Kind::kOp, slice.tid});
    } else if (slice.nests) {
      const double ms = covered_.ms_within(slice.time.within(parent->time));
      change(parent->row, [ms](OpRow& row) { row.self_ms -= ms; });
    } else {
      const double ms = to_ms(works[slice.order].end_ns - works[slice.order].start_ns);
      change(parent->row, [&](OpRow& row) {
        row.gpu_ms += ms;
        if (uses_tensor_cores_[slice.order]) row.tensor_core_ms += ms;
      });
    }
  });
}

Operators OperatorTable::finish(IntervalSorter& sorter) {
  nest(sorter);
  Operators operators;
  for (const OpRow& row : by_name_.rows()) {
    operators.count += row.count;
    operators.self_ms += row.self_ms;
  }
  operators.by_name = most_telling_ops(by_name_);
  TopRows<ShapeRow> shaped = most_telling_ops(by_shape_);
  operators.by_shape.of = shaped.of;
  for (ShapeRow& row : shaped.rows) {
    if (row.shapes.empty()) continue;  // it is the shared row, which has no self time
    row.name = by_name_[row.name_row].name;
    operators.by_shape.rows.push_back(static_cast<const OpRow&>(row));
  }
  return operators;
}

}  // namespace contprof::stats
