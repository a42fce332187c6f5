#include "dump/recording_info.h"
#include "dump/ring_source.h"
#include "recorder/budget/budget_source.h"
#include "recorder/budget/sample_stride.h"
#include "runtime/session.h"
#include "runtime/sources.h"

namespace contprof {
namespace {

void add_overhead(Json& json, const Options& options) {
  const auto report = budget::BudgetSource::instance().report();
  if (!report) return static_cast<void>(json.raw("null"));
  json.open('{').field("budget_percent", report->budget_percent);
  json.field("always_on_percent", report->always_on_percent);
  json.field("detail_percent", report->detail_percent).field("op_ns", report->op_ns);
  json.key("op_error_ns");
  report->op_error_ns ? json.value(*report->op_error_ns) : json.raw("null");
  json.field("recorded_share", report->recorded_share).field("in_gap", report->in_gap);
  json.field("gaps", report->gaps).field("gap_s", report->gap_s);
  json.field("sample_hz", options.sample_hz / budget::sampler_stride.load());
  json.field("ops_left_out", report->ops_left_out).key("unmeasured").open('[');
  for (const Source* source : all_sources()) {
    if (source->has_unmeasured_cost()) json.value(source->name());
  }
  json.close(']').close('}');
}

}  // namespace

std::string Session::stats() const {
  const Options current = options();
  const Ticks time = now();
  const RingUsage usage =
      Snapshot(ring_->view(), time - ticks_from_seconds(current.window_s), time).usage();
  const DumpCounts dumps = archive_.counts();
  const Segment& segment = ring_->segment();

  std::string text;
  Json json(text);
  json.open('{').field("running", true).field("buffer", segment.size());
  json.field("paused", is_paused()).field("job", current.job);
  json.field("window_s", current.window_s).field("dump_dir", current.dump_dir).key("ring");
  segment.path().empty() ? json.raw("null") : json.value(segment.path());
  if (const std::optional<RankInfo> place = identity_of(ring_->view()).rank) {
    json.key("rank").open('{').field("rank", place->rank).field("world_size", place->world_size);
    json.field("clock_offset_ns", place->clock_offset_ns);
    json.field("clock_error_ns", place->clock_error_ns);
    json.field("store", ranks_.status()).close('}');
  }
  add_fields(json, coverage_of(usage));
  json.key("lanes").open('{');
  for (const Lane lane : kLanes) {
    const LaneUsage& used = usage.lanes[index_of(lane)];
    json.key(lane == Lane::kDetail ? "detail" : "overview").open('{');
    json.field("events", used.events).field("bytes", used.bytes).field("capacity", used.capacity);
    json.field("written", used.written).field("laps", used.laps).close('}');
  }
  json.close('}').field("sources", statuses_of(all_sources()));
  add_overhead(json.key("overhead"), current);
  json.key("dumps").open('{');
  json.field("written", dumps.written)
      .field("failed", dumps.failed)
      .field("deleted", dumps.deleted);
  json.field("by_kind", dumps.by_kind).field("suppressed", monitor_->suppressed()).key("last");
  dumps.last_path.empty() ? json.raw("null") : json.value(dumps.last_path);
  json.close('}').key("stream");
  const std::lock_guard lock(options_mutex_);
  streamer_ != nullptr ? streamer_->add_stats(json) : static_cast<void>(json.raw("null"));
  json.close('}');
  return text;
}

}  // namespace contprof
