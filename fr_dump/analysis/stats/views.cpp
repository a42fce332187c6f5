#include "fr_dump/analysis/stats/views.h"

#include "fr_dump/analysis/stats/counters.h"
#include "recorder/args.h"

namespace contprof::views {

std::string_view range_name(const Event& range) { return is_step(range) ? "step" : range.name; }

struct ViewsBuilder::Tables {
  Tables(const StoredSource& source, const Interest& interest)
      : covered(CoveredTime::of(source)), steps(interest) {}

  void add_piece(const Event& event, Piece::Kind kind) {
    sorter.add({event.start_ns, event.end_ns, kind, false, event.tid, 0,
                static_cast<std::uint32_t>(event.number)});
  }

  void add_range(const Event& range, double ms) {
    if (is_step(range) || range.category == Category::kSpan) steps.add(range, sorter);
    if (is_step(range) && (range.flags & kUnfinished) != 0) return;
    ranges.at(range_name(range), ms).add(ms);
    add_if_loader_wait(range, ms);
  }

  void add_if_loader_wait(const Event& range, double ms) {
    if (!range.name.starts_with("enumerate(DataLoader)#")) return;
    add_piece(range, Piece::Kind::kLoaderWait);
    loader_waits.add(range.end_ns, ms);
    if (range.name.find("#_SingleProcess") != std::string_view::npos) {
      views.input.in_process_ms += ms;
    }
  }

  void add_collective(const Event& call, double ms) {
    const bool is_nccl = text_arg(call.args, "backend") == "nccl";
    add_piece(call, is_nccl ? Piece::Kind::kNcclCall : Piece::Kind::kCollective);
    if (call.end_ns < covered.window.begin_ns) return;
    TransferRow& row = collectives.at(call.name, ms);
    row.add(ms);
    row.bytes += number_arg(call.args, "bytes").value_or(0);
    ++views.collective_count;
    views.collective_ms += ms;
  }

  CoveredTime covered;
  PieceSorter sorter{std::size_t{1} << 20};
  StepTable steps;
  OperatorTable operators{covered};
  KernelTable kernels{covered};
  CounterTable counters;
  TrendBuilder loader_waits{"wait", 600};
  NamedRows<Timing> ranges;
  NamedRows<Timing> gaps;
  NamedRows<Timing> recompilations;
  NamedRows<TransferRow> collectives;
  bool has_gpu_work = false;
  Views views;
};

ViewsBuilder::ViewsBuilder(StoredSource& source, const Interest& interest)
    : tables_(std::make_unique<Tables>(source, interest)), from_ns_(interest.from_ns) {
  tables_->covered.leave_out(BudgetGaps::read(source).of_ops);
  tables_->covered.give_up_before(from_ns_);
}

ViewsBuilder::~ViewsBuilder() = default;

void ViewsBuilder::event(const Event& event) {
  if (event.end_ns < from_ns_) return;
  Tables& tables = *tables_;
  const double ms = in_ms(event.end_ns - event.start_ns);
  switch (event.category) {
    case Category::kOp:
      return tables.operators.add(event, tables.sorter);
    case Category::kKernel:
    case Category::kMemcpy:
    case Category::kMemset:
      tables.has_gpu_work = true;
      return tables.kernels.add(event, tables.sorter);
    case Category::kCudaCall:
      return tables.add_piece(event, Piece::Kind::kCudaCall);
    case Category::kGap:
      if (is_op_gap(event)) return;  // `covered` has it
      tables.gaps.at(text_arg(event.args, "reason"), ms).add(ms);
      return tables.add_piece(event, Piece::Kind::kGpuGap);
    case Category::kCollective:
      return tables.add_collective(event, ms);
    case Category::kCounter:
      return tables.counters.add(event);
    case Category::kMark:
      return tables.views.gpu_errors.add(event);
    case Category::kGc:
      return tables.add_piece(event, Piece::Kind::kGc);
    case Category::kCompile:
      if (event.name != "recompile") return;
      return tables.recompilations.at(text_arg(event.args, "function"), ms).add(ms);
    default:
      if (traits(event.category).timed) tables.add_range(event, ms);
  }
}

Views ViewsBuilder::finish() {
  Tables& tables = *tables_;
  for (const Period& hole : tables.covered.holes()) {
    tables.sorter.add({hole.begin_ns, hole.end_ns, Piece::Kind::kHole});
  }
  GpuTime gpu;
  tables.steps.begin_sweep(tables.covered, tables.has_gpu_work);
  tables.sorter.drain([&](const Piece& piece) {
    tables.operators.sweep(piece);
    tables.steps.sweep(piece);
    gpu.sweep(piece);
  });

  Views& views = tables.views;
  views.covered = tables.covered;
  views.steps = tables.steps.finish();
  views.operators = tables.operators.finish();
  views.kernels = tables.kernels.finish();
  views.devices = gpu.finish();
  views.gaps = tables.gaps.longest(10);
  views.counters = tables.counters.finish();
  views.input.waits = tables.loader_waits.finish();
  views.collectives = tables.collectives.longest(30);
  views.ranges = tables.ranges.longest(100);
  views.recompilations = tables.recompilations.longest(10);
  return std::move(views);
}

}  // namespace contprof::views
