#include "fr_dump/analysis/stats/stats_json.h"

#include "fr_dump/analysis/stats/stats.h"

namespace contprof::stats {
namespace {

void add_timing(BoundedJson& json, const Timing& row) {
  json.text("name", row.name).number("count", row.count);
  json.number("total_ms", row.total_ms).number("max_ms", row.max_ms);
}

void add_timings(BoundedJson& json, std::string_view key, const TopRows<Timing>& table) {
  json.rows(key, table.rows, table.of, 100, [&](const Timing& row) { add_timing(json, row); });
}

void add_transfers(BoundedJson& json, std::string_view key, const TopRows<TransferRow>& table) {
  json.rows(key, table.rows, table.of, 30, [&](const TransferRow& row) {
    add_timing(json, row);
    json.number("bytes", row.bytes);
  });
}

void add_op(BoundedJson& json, const OpRow& row) {
  add_timing(json, row);
  json.number("self_ms", row.self_ms);
  if (!row.shapes.empty()) json.text("shapes", row.shapes).text("types", row.types);
  if (row.gpu_ms != 0)
    json.number("gpu_ms", row.gpu_ms).number("tensor_core_ms", row.tensor_core_ms);
  if (row.allocated_bytes != 0 || row.freed_bytes != 0) {
    json.number("allocated_bytes", row.allocated_bytes).number("freed_bytes", row.freed_bytes);
  }
}

void add_covered(BoundedJson& json, const CountedTime& covered) {
  const Period& window = covered.window;
  json.number("covered_ms", covered.whole.ms_within(window));
  json.number("window_ms", window.ms()).flag("has_detail", covered.has_detail);
  json.number("recorded_share", covered.share_within_budget);
}

void add_steps(BoundedJson& json, const Steps& steps, std::int64_t origin_ns) {
  json.text("unit", steps.unit).flag("is_of_gpu", steps.is_of_gpu);
  json.flag("is_usual_scaled", steps.is_usual_scaled);
  json.object("all", [&] { add_step_time(json, steps.all); });
  json.object("incident", [&] { add_step_time(json, steps.incident); });
  json.object("usual", [&] { add_step_time(json, steps.usual); });
  json.rows("bars", steps.bars, steps.bars.size(), 1000, [&](const StepTime& bar) {
    add_step_time(json.number("at_ms", to_ms(bar.start_ns - origin_ns)), bar);
  });
}

}  // namespace

void add_trend(BoundedJson& json, const Trend& trend, std::int64_t origin_ns) {
  json.text("name", trend.name).number("count", trend.count).number("sum", trend.sum);
  json.number("min", trend.min).number("max", trend.max).number("first", trend.first);
  json.number("last", trend.last).number("median", trend.median).number("p99", trend.p99);
  Json& points = json.plain().key("points").open('[');
  // When room is short, each point is the highest of a few.
  const std::size_t room = json.scaled(std::max<std::size_t>(trend.points.size(), 300));
  const std::size_t stride = (trend.points.size() + room - 1) / room;
  for (std::size_t i = 0; i < trend.points.size(); i += stride) {
    const auto few = std::span(trend.points).subspan(i, std::min(stride, trend.points.size() - i));
    const Trend::Point& point = *std::max_element(
        few.begin(), few.end(), [](const auto& a, const auto& b) { return a.value < b.value; });
    points.open('[').value(std::round(to_ms(point.time_ns - origin_ns) * 1e3) / 1e3);
    points.value(BoundedJson::rounded(point.value));
    if (!point.args.empty()) points.value(json.shortened(describe_args(point.args), 100));
    points.close(']');
  }
  points.close(']');
}

void add_step_time(BoundedJson& json, const StepTime& time) {
  json.number("count", time.count).number("compute_ms", time.compute_ms);
  json.number("communication_ms", time.communication_ms).number("data_ms", time.data_ms);
  json.number("idle_ms", time.idle_ms).number("unrecorded_ms", time.unrecorded_ms);
  json.number("loader_ms", time.loader_ms);
}

void add_gpu(BoundedJson& json, const Stats& stats, std::size_t most_rows) {
  const Kernels& kernels = stats.kernels;
  add_covered(json, stats.covered);
  json.number("kernel_count", kernels.count).number("kernel_ms", kernels.total_ms);
  json.number("communication_kernel_ms", kernels.communication_ms);
  json.number("tensor_core_ms", kernels.tensor_core_ms)
      .number("whole_graph_ms", kernels.whole_graph_ms);
  json.rows("devices", stats.devices, stats.devices.size(), 64, [&](const DeviceTime& time) {
    json.number("device", time.device).number("span_ms", time.span_ms());
    json.number("busy_ms", time.busy_ms).number("idle_ms", time.idle_ms);
    json.number("compute_ms", time.compute_ms).number("communication_ms", time.communication_ms);
    json.number("memory_ms", time.memory_ms).number("overlap_ms", time.overlap_ms);
    json.number("unrecorded_ms", time.unrecorded_ms);
  });
  json.rows("kernels", kernels.by_name.rows, kernels.by_name.of, most_rows,
            [&](const KernelRow& row) {
              add_timing(json, row);
              json.flag("tensor_cores", row.uses_tensor_cores);
            });
  add_transfers(json, "transfers", kernels.transfers);
  add_timings(json, "gaps", stats.gaps);
  const std::vector<GpuErrors::Row>& errors = stats.gpu_errors.rows();
  json.rows("errors", errors, errors.size(), most_rows, [&](const GpuErrors::Row& row) {
    json.number("device", row.device).text("error", row.error).text("usually", row.usually);
    json.flag("fatal", row.is_fatal).number("count", row.count);
    if (row.xid != 0) json.number("xid", row.xid);
  });
}

void add_operators(BoundedJson& json, const Stats& stats, std::size_t most_rows) {
  const Operators& operators = stats.operators;
  add_covered(json, stats.covered);
  json.number("count", operators.count).number("self_ms", operators.self_ms);
  const auto add_row = [&](const OpRow& row) { add_op(json, row); };
  json.rows("by_name", operators.by_name.rows, operators.by_name.of, most_rows, add_row);
  json.rows("by_shape", operators.by_shape.rows, operators.by_shape.of, most_rows, add_row);
}

void add_stats(BoundedJson& json, const Stats& stats, std::int64_t origin_ns) {
  const CountedTime& covered = stats.covered;
  json.period(covered.window, origin_ns);
  // A budget makes many. The latest are those around the trouble.
  constexpr std::size_t kMostPeriods = 1500;
  const std::vector<Period>& whole = covered.whole.items;
  const std::span latest = std::span(whole).last(std::min(whole.size(), json.scaled(kMostPeriods)));
  json.rows("whole", latest, whole.size(), kMostPeriods,
            [&](const Period& period) { json.period(period, origin_ns); });
  json.object("steps", [&] { add_steps(json, stats.steps, origin_ns); });
  json.object("operators", [&] { add_operators(json, stats, 300); });
  json.object("gpu", [&] { add_gpu(json, stats, 200); });
  json.rows("counters", stats.counters.rows, stats.counters.of, 96,
            [&](const Trend& counter) { add_trend(json, counter, origin_ns); });
  json.object("input", [&] {
    add_trend(json.number("in_process_ms", stats.input.in_process_ms), stats.input.waits,
              origin_ns);
  });
  add_transfers(json, "collectives", stats.collectives);
  add_timings(json, "ranges", stats.ranges);
  const std::vector<Recommendation> advice = recommend(stats);
  json.rows("recommendations", advice, advice.size(), 100, [&](const Recommendation& one) {
    json.text("topic", one.topic).text("advice", one.advice, 4000);
    json.text("evidence", one.evidence, 1000);
  });
}

}  // namespace contprof::stats
