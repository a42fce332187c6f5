#include "dump/ring_source.h"

#include <algorithm>

#include "recorder/ring/collective.h"
#include "recorder/ring/control_block.h"
#include "recorder/ring/shared_bytes.h"
#include "recorder/ring/thread_names.h"

namespace contprof {
namespace {

// A ring that another process wrote may hold anything.
bool lies_within(const KeptCollective& call, Ticks until) {
  return call.start >= 0 && call.start <= call.end && call.end <= until;
}

// `began`, or the start of an earlier collective that is open or has failed within the window.
Ticks start_of_trouble(const RingView& view, Ticks began, Ticks until) {
  const GroupTable table(view);
  if (table.totals().groups.load() == 0) return began;
  Ticks earliest = began;
  for (const Activity& range : read_open_ranges(view, began, until)) {
    if (range.category == Category::kCollective && range.start >= 0) {
      earliest = std::min(earliest, range.start);
    }
  }
  for (const GroupCopy& group : table.read()) {
    for (const KeptCollective& call : group.collectives) {
      if (call.outcome == Outcome::kFailed && lies_within(call, until) &&
          call.end >= began - view.header().window) {
        earliest = std::min(earliest, call.start);
      }
    }
  }
  return earliest;
}

}  // namespace

KeptCollectives::KeptCollectives(const RingView& view, const Snapshot& snapshot, Ticks until)
    : clock_(snapshot.clock()), groups_(GroupTable(view).read()) {
  std::set<Key> open;
  snapshot.read_open([&open](const Event& event) {
    if (event.category == Category::kCollective) {
      open.emplace(event.start_ns, event.tid, event.number);
    }
  });
  for (const GroupCopy& group : groups_) {
    for (const KeptCollective& call : group.collectives) {
      if (!lies_within(call, until)) continue;
      const Key key(clock_.ns(call.start), call.tid, call.sequence);
      if (!open.contains(key) && keys_.insert(key).second) kept_.push_back({&group, &call});
    }
  }
  std::ranges::sort(kept_, {}, [](const Kept& kept) { return kept.call->end; });
}

std::map<std::string, std::vector<std::uint32_t>> KeptCollectives::groups() const {
  std::map<std::string, std::vector<std::uint32_t>> members;
  for (const GroupCopy& group : groups_) {
    if (!group.ranks.empty()) members[group.name] = group.ranks;
  }
  return members;
}

void KeptCollectives::read(const Snapshot::Visitor& visit) const {
  for (const auto& [group, call] : kept_) {
    ArgsBuilder args;
    add_collective_args(args,
                        {group->name,
                         {},
                         unpadded(call->backend),
                         call->sequence,
                         call->bytes,
                         unpadded(call->dtype),
                         call->peer,
                         group->counted_from},
                        call->outcome);
    visit({Category::kCollective,
           static_cast<Flags>(kOverlapping | (call->outcome == Outcome::kFailed ? kFailed : 0)),
           call->tid,
           clock_.ns(call->start),
           clock_.ns(call->end),
           call->sequence,
           unpadded(call->kind),
           args.bytes(),
           {}});
  }
}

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
  const Role role = view.control_block().role.try_load().value_or(Role{});
  info.engine = role.engine.str();
  info.role = role.name.str();
  if (const auto labels = view.control_block().labels.try_load()) {
    const std::vector<std::string> words = split_words(labels->str());
    for (std::size_t i = 0; i + 1 < words.size(); i += 2) info.labels[words[i]] = words[i + 1];
  }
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
