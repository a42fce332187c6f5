#include "fr_dump/analysis/stats/operators.h"

#include "recorder/args.h"

namespace contprof::views {
namespace {

constexpr std::size_t kOpRows = 300;

template <typename Row>
TopRows<Row> most_telling_ops(const NamedRows<Row>& table) {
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
  if ((row & kShaped) == 0) return apply(by_name_[row]);
  ShapeRow& shaped = by_shape_[row & ~kShaped];
  apply(shaped);
  apply(by_name_[shaped.name_row]);
}

void OperatorTable::add(const Event& op, PieceSorter& sorter) {
  const bool nests = (op.flags & kOverlapping) == 0;
  Piece piece{op.start_ns, op.end_ns, nests ? Piece::Kind::kOp : Piece::Kind::kLooseOp};
  piece.place = op.tid;
  piece.link = ++ordinal_;
  piece.row = UINT32_MAX;
  if (covered_.touches(op.start_ns, op.end_ns)) {
    const double ms = in_ms(covered_.ns_within(op.start_ns, op.end_ns));
    piece.row = by_name_.index_of(op.name, ms);
    if (!op.args.empty()) piece.row = row_with_args(op, piece.row, ms);
    change(piece.row, [ms](OpRow& row) {
      row.add(ms);
      row.self_ms += ms;
    });
  }
  sorter.add(piece);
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
    if (shaped.name == kFurtherNames) {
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

std::vector<OperatorTable::OpenOp>& OperatorTable::open_around(const Piece& piece) {
  if (open_.size() > threads_until_tidying_) {
    std::erase_if(open_, [&piece](const auto& thread) {
      return thread.second.empty() || thread.second.front().end_ns <= piece.start_ns;
    });
    threads_until_tidying_ = 2 * open_.size() + 1024;
  }
  std::vector<OpenOp>& open = open_[piece.place];
  while (!open.empty() && open.back().end_ns <= piece.start_ns) open.pop_back();
  return open;
}

OperatorTable::Launch& OperatorTable::launch_of(const Piece& piece) {
  // A stream queues only about a thousand launches.
  constexpr std::size_t kRemembered = 1 << 19;
  launches_.resize(kRemembered);
  return launches_[piece.link % kRemembered];
}

void OperatorTable::sweep(const Piece& piece) {
  if (piece.kind == Piece::Kind::kOp && piece.row != UINT32_MAX) {
    std::vector<OpenOp>& open = open_around(piece);
    std::int64_t end_ns = piece.end_ns;
    if (!open.empty()) {
      end_ns = std::min(end_ns, open.back().end_ns);
      const double ms = in_ms(covered_.ns_within(piece.start_ns, end_ns));
      change(open.back().row, [ms](OpRow& row) { row.self_ms -= ms; });
    }
    open.push_back({end_ns, piece.row});
  } else if (piece.kind == Piece::Kind::kCudaCall) {
    const std::vector<OpenOp>& open = open_around(piece);
    if (!open.empty()) launch_of(piece) = {piece.link, open.back().row};
  } else if (piece.is_gpu_work()) {
    const Launch& launch = launch_of(piece);
    if (launch.correlation != piece.link || launch.row == UINT32_MAX) return;
    const double ms = in_ms(piece.end_ns - piece.start_ns);
    change(launch.row, [&](OpRow& row) {
      row.gpu_ms += ms;
      if (piece.uses_tensor_cores) row.tensor_core_ms += ms;
    });
  }
}

Operators OperatorTable::finish() {
  Operators operators;
  for (const OpRow& row : by_name_.rows()) {
    operators.count += row.count;
    operators.self_ms += row.self_ms;
  }
  operators.by_name = most_telling_ops(by_name_);
  TopRows<ShapeRow> shaped = most_telling_ops(by_shape_);
  operators.by_shape.of = shaped.of;
  for (ShapeRow& row : shaped.rows) {
    if (row.name == kFurtherNames) continue;  // which has no self time
    row.name = by_name_[row.name_row].name;
    operators.by_shape.rows.push_back(static_cast<const OpRow&>(row));
  }
  return operators;
}

}  // namespace contprof::views
