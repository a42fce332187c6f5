#include "fr_dump/analysis/stats/stats.h"

namespace contprof::stats {
namespace {

CountedTime counted_time(StoredSource& source, std::int64_t from_ns) {
  const Coverage coverage = source.coverage();
  CountedTime time{coverage.range, coverage.complete()};
  time.has_detail = !time.whole.empty() || coverage.range.ns() == 0;
  if (time.whole.empty()) time.whole.add(coverage.range);
  IntervalSet left_out = read_budget_gaps(source).of_ops;
  time.share_within_budget = left_out.share_outside(time.window);
  if (from_ns != 0) left_out.add({0, from_ns});
  left_out.normalize();
  if (!left_out.empty()) time.whole = time.whole.without(left_out);
  return time;
}

class StatsBuilder final : public EventSink {
 public:
  StatsBuilder(StoredSource& source, const Interest& interest)
      : from_ns_(interest.from_ns), steps_(interest) {
    stats_.covered = counted_time(source, from_ns_);
  }

  bool wants(Section /*section*/, std::int64_t /*begin_ns*/, std::int64_t end_ns) const override {
    return end_ns >= from_ns_;
  }
  void event(const Event& event) override;
  Stats finish();

 private:
  void add_interval(const Event& event, Interval::Kind kind) {
    sorter_.add({event.start_ns, event.end_ns, kind, event.tid});
  }

  void add_range(const Event& range, double ms) {
    if (is_abandoned_step(range)) return;
    if (is_step(range) || range.category == Category::kSpan) steps_.add(range, sorter_);
    ranges_.at(range_name(range), ms).add(ms);
    if (!is_loader_wait(range)) return;
    add_interval(range, Interval::Kind::kLoaderWait);
    loader_waits_.add(range.end_ns, ms);
    if (range.name.find("#_SingleProcess") != std::string_view::npos)
      stats_.input.in_process_ms += ms;
  }

  void add_collective(const Event& call, double ms) {
    const bool is_nccl = text_arg(call.args, "backend") == "nccl";
    add_interval(call, is_nccl ? Interval::Kind::kNcclCall : Interval::Kind::kCollective);
    if (call.end_ns < stats_.covered.window.begin_ns) return;
    TransferRow& row = collectives_.at(call.name, ms);
    row.add(ms);
    row.bytes += number_arg(call.args, "bytes").value_or(0);
    ++stats_.collective_count;
    stats_.collective_ms += ms;
  }

  Stats stats_;
  std::int64_t from_ns_;
  IntervalSorter sorter_{{.memory_bytes = std::size_t{24} << 20}};
  StepTable steps_;
  OperatorTable operators_{stats_.covered.whole};
  KernelTable kernels_{stats_.covered.whole};
  CounterTable counters_;
  TrendBuilder loader_waits_{"wait", 600};
  TotalsByName<> ranges_;
  TotalsByName<> gaps_;
  TotalsByName<> recompilations_;
  TotalsByName<TransferRow> collectives_;
  bool has_gpu_work_ = false;
};

void StatsBuilder::event(const Event& event) {
  if (event.end_ns < from_ns_) return;
  const double ms = time_of(event).ms();
  switch (event.category) {
    case Category::kOp:
      return operators_.add_op(event, sorter_);
    case Category::kKernel:
    case Category::kMemcpy:
    case Category::kMemset:
      has_gpu_work_ = true;
      return operators_.add_work(event, kernels_.add(event, sorter_));
    case Category::kCudaCall:
      return operators_.add_call(event);
    case Category::kGap:
      if (is_op_gap(event)) return;  // the counted time leaves it out
      gaps_.at(text_arg(event.args, "reason"), ms).add(ms);
      return add_interval(event, Interval::Kind::kGpuGap);
    case Category::kCollective:
      return add_collective(event, ms);
    case Category::kCounter:
      return counters_.add(event);
    case Category::kMark:
      return stats_.gpu_errors.add(event);
    case Category::kGc:
      return add_interval(event, Interval::Kind::kGc);
    case Category::kCompile:
      if (event.name != "recompile") return;
      return recompilations_.at(text_arg(event.args, "function"), ms).add(ms);
    default:
      if (traits(event.category).timed) add_range(event, ms);
  }
}

Stats StatsBuilder::finish() {
  const CountedTime& covered = stats_.covered;
  IntervalSet holes({0, INT64_MAX});
  if (covered.has_detail) holes = holes.without(covered.whole);
  for (const Period hole : holes.items)
    sorter_.add({hole.begin_ns, hole.end_ns, Interval::Kind::kHole});
  stats_.operators = operators_.finish(sorter_);
  GpuTime gpu;
  steps_.begin_sweep(covered.window, covered.share_within_budget < 1, has_gpu_work_);
  sorter_.drain([&](const Interval& interval) {
    steps_.sweep(interval);
    gpu.sweep(interval);
  });
  stats_.steps = steps_.finish();
  stats_.kernels = kernels_.finish();
  stats_.devices = gpu.finish();
  stats_.gaps = gaps_.longest(10);
  stats_.counters = counters_.finish();
  stats_.input.waits = loader_waits_.finish();
  stats_.collectives = collectives_.longest(30);
  stats_.ranges = ranges_.longest(100);
  stats_.recompilations = recompilations_.longest(10);
  return std::move(stats_);
}

}  // namespace

Stats read_stats(StoredSource& source, const Interest& interest) {
  StatsBuilder builder(source, interest);
  source.read(builder);
  return builder.finish();
}

void RecentWork::count(const Event& event) {
  const double place = Period{time_.begin_ns, event.end_ns}.seconds() /
                       std::max(time_.seconds(), 1e-9) * static_cast<double>(counts_.size());
  ++counts_[static_cast<std::size_t>(std::clamp<double>(place, 0, counts_.size() - 1))];
}

Interest RecentWork::interest() const {
  constexpr std::uint64_t kEnoughEvents = 750'000;  // which can be sorted in memory
  std::size_t first = counts_.size();
  for (std::uint64_t events = 0; first > 0 && events < kEnoughEvents;) events += counts_[--first];
  Interest interest;
  if (first > 0)
    interest.from_ns =
        time_.begin_ns + time_.ns() / std::ssize(counts_) * static_cast<std::int64_t>(first);
  return interest;
}

}  // namespace contprof::stats
