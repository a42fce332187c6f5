#include "dump/ring_source.h"

#include "recorder/ring/control_block.h"
#include "recorder/ring/padded_text.h"
#include "recorder/ring/thread_names.h"

namespace contprof {

CoverageInfo coverage_of(const RingUsage& usage) {
  CoverageInfo coverage;
  coverage.held_s["overview"] = usage.lanes[index_of(Lane::kOverview)].held_s;
  coverage.held_s["detail"] = usage.lanes[index_of(Lane::kDetail)].held_s;
  for (std::size_t i = 0; i < kLosses.size(); ++i) {
    coverage.lost[std::string(kLosses[i].name)] = usage.lost[i];
  }
  coverage.before_window = usage.before_window;
  coverage.buffer_for_window = usage.buffer_for_window;
  coverage.overview_threshold_ms = usage.overview_threshold_ms;
  coverage.threshold_raises = usage.threshold_raises;
  coverage.names_moved_to_detail = usage.names_moved_to_detail;
  return coverage;
}

RecordingInfo identity_of(const RingView& view) {
  RecordingInfo info;
  const Header& header = view.header();
  info.written_by = "contprof " CONTPROF_VERSION;
  info.host = unpadded(header.host);
  info.pid = header.pid;
  info.program = unpadded(header.program);
  info.job = view.control_block().job.str();
  info.buffer = view.geometry().total_bytes;
  info.window_s = to_seconds(header.window);
  if (const std::optional<Placing> placing = view.control_block().placing.try_load()) {
    const ClockOffset clock =
        view.control_block().clock_offset.try_load().value_or(ClockOffset{0, -1});
    info.rank = {placing->rank, placing->world_size, clock.offset_ns, clock.error_ns};
  }
  return info;
}

RingSource::RingSource(const RingView& view, Ticks trouble_began, Ticks until)
    : snapshot_(view, start_of_trouble(view, trouble_began, until) - view.header().window, until),
      collectives_(view, snapshot_, until),
      info_(identity_of(view)) {
  info_.groups = collectives_.groups();
  info_.end_ns = clock().ns(until);
  info_.coverage = coverage_of(snapshot_.usage());
  info_.threads = read_thread_names(view);
}

void RingSource::read(EventSink& sink) {
  const Snapshot::Visitor pass_on = [&sink](const Event& event) { sink.event(event); };
  sink.begin(info_);
  sink.section(Section::kOpen);
  snapshot_.read_open(pass_on);
  if (!collectives_.empty()) sink.section(Section::kCollectives);
  collectives_.read(pass_on);
  const Snapshot::Visitor pass_on_others = [&](const Event& event) {
    if (!collectives_.has(event)) sink.event(event);
  };
  sink.section(Section::kOverview);
  snapshot_.read(Lane::kOverview, pass_on_others);
  sink.section(Section::kDetail);
  snapshot_.read(Lane::kDetail, pass_on_others);
  info_.coverage = coverage_of(snapshot_.usage());
  sink.end(info_);
}

}  // namespace contprof
