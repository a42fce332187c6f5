#include "dump/foreign_ring.h"

#include <algorithm>

#include "base/clock.h"
#include "base/process.h"
#include "dump/memory_report.h"
#include "recorder/ring/snapshot.h"
#include "recorder/ring/thread_names.h"

namespace contprof {
namespace {

// A damaged ring can hold any number.
Ticks sane(Ticks time) { return time >= 0 && time < kReach ? time : 0; }

Ticks last_event_in(const RingView& view, Lane lane) {
  Ticks last = 0;
  std::string bytes;
  const std::span<const ChunkHeader> headers = view.chunk_headers(lane);
  for (std::size_t index = 0; index < headers.size(); ++index) {
    const std::uint64_t state = headers[index].state.load(std::memory_order_acquire);
    if (ChunkHeader::sequence(state) == 0) continue;
    if (!ChunkHeader::is_held(state)) {
      last = std::max(last, sane(headers[index].latest_end.load(kRelaxed)));
      continue;
    }
    const std::span<const char> chunk = view.chunk(lane, index);
    bytes.resize(std::min<std::size_t>(ChunkHeader::bytes(headers[index].committed), chunk.size()));
    load_shared(bytes.data(), chunk.data(), bytes.size());
    Record record;
    for (RecordDecoder decoder(bytes); decoder.next(record);)
      last = std::max(last, sane(record.end));
  }
  return last;
}

Ticks last_sign_of_life(const RingView& view) {
  const Header& header = view.header();
  Ticks last = sane(header.latest_sync.try_load().value_or(header.first_sync).ticks);
  for (const Lane lane : kLanes) last = std::max(last, last_event_in(view, lane));
  for (const Activity& range : read_open_ranges(view, kNever, 0)) {
    last = std::max(last, sane(range.start));
  }
  if (const auto fatal = fatal_signal(view.control_block()))
    last = std::max(last, sane(fatal->time));
  return last;
}

Ticks oldest_trouble(const RingView& view, Ticks until) {
  Ticks began = until;
  if (const Ticks paused_at = sane(view.control_block().paused_at))
    began = std::min(began, paused_at);
  for (const Activity& range : read_open_ranges(view, until, until)) {
    began = std::min(began, sane(range.start));
  }
  return began;
}

// Passes a recording on, with more events at the start of its overview.
class OverviewInserter final : public ForwardingSink {
 public:
  OverviewInserter(EventSink& next, const std::vector<Event>& added)
      : ForwardingSink(next), added_(added) {}

  void section(Section section) override {
    next().section(section);
    if (section != Section::kOverview) return;
    for (const Event& event : added_) next().event(event);
  }

 private:
  const std::vector<Event>& added_;
};

}  // namespace

Ticks to_ring_time(const Header& header, std::int64_t wall_ns) {
  return now_at_rate(header.ticks_per_cycle) -
         (sync_clocks().wall_ns / kTickNs - wall_ns / kTickNs);
}

bool has_left_on_purpose(const RingFile& dead) {
  const std::int32_t end = fatal_signal(dead.control_block()).value_or(FatalSignal{}).signal;
  return end == kEndedByExec || end == kEndedCleanly || dead.visible_pid() != 0;
}

PeerDumpRequest range_of_trouble(const RingFiles& rings) {
  Ticks longest = 0;
  for (const auto& ring : rings) {
    if (!ring->is_alive()) continue;
    const Ticks until = now_at_rate(ring->header().ticks_per_cycle);
    longest = std::max(longest, until - oldest_trouble(ring->view(), until));
  }
  PeerDumpRequest range{};
  range.id = random_id();
  range.until_ns = sync_clocks().wall_ns;
  range.trouble_began_ns = range.until_ns - std::min(longest, range.until_ns / kTickNs) * kTickNs;
  return range;
}

std::optional<FatalSignal> fatal_signal(const ControlBlock& control_block) {
  const std::optional<FatalSignal> fatal = control_block.fatal.try_load();
  return fatal && fatal->signal != 0 ? fatal : std::nullopt;
}

std::string describe_fatal_signal(const FatalSignal& fatal, const RingView& view) {
  const std::map<std::uint32_t, std::string> threads = read_thread_names(view);
  const auto name = threads.find(fatal.tid);
  if (fatal.signal == kEndedByExec) return "the process called exec";
  if (fatal.signal == kEndedCleanly) return "the process has ended, with no dump due";
  if (fatal.signal == kEndedBeforeDump)
    return "the process exited before its last dump was written";
  return (fatal.signal == kEndedByException ? "uncaught exception" : signal_name(fatal.signal)) +
         " in thread " + (name != threads.end() ? name->second : std::to_string(fatal.tid));
}

ForeignRingSource::TimeRange ForeignRingSource::range_for(
    const RingView& view, bool is_alive, const std::optional<PeerDumpRequest>& incident) {
  const Header& header = view.header();
  const Ticks until = !is_alive  ? last_sign_of_life(view)
                      : incident ? sane(to_ring_time(header, incident->until_ns))
                                 : now_at_rate(header.ticks_per_cycle);
  if (is_alive && incident) return {to_ring_time(header, incident->trouble_began_ns), until};
  return {oldest_trouble(view, until), until};
}

ForeignRingSource::ForeignRingSource(const RingView& view, TimeRange range)
    : ring_(view, range.trouble_began, range.until) {}

ForeignRingSource::ForeignRingSource(const RingView& view, bool is_alive,
                                     const std::optional<PeerDumpRequest>& incident)
    : ForeignRingSource(view, range_for(view, is_alive, incident)) {
  info().sources = view.control_block().read_sources();
  attach_memory_report(view, is_alive, info().attachments);
  Trigger& trigger = info().trigger;
  trigger.time_ns = info().end_ns;
  if (is_alive) return;
  trigger.recovered = true;
  trigger.killed = !fatal_signal(view.control_block());
  trigger.kind = TriggerKind::kCrash;
  trigger.reason = "the process ended without warning, as by SIGKILL";
  if (const auto fatal = fatal_signal(view.control_block())) {
    if (fatal->signal == kEndedBeforeDump) trigger.kind = TriggerKind::kExit;
    trigger.time_ns = ring_.clock().ns(sane(fatal->time));
    trigger.tid = fatal->tid;
    trigger.exception = fatal->signal == kEndedByException;
    trigger.reason = describe_fatal_signal(*fatal, view);
  }
}

void ForeignRingSource::read(EventSink& sink) {
  OverviewInserter inserter(sink, added_);
  ring_.read(inserter);
}

}  // namespace contprof
