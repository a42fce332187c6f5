#include "triggers/dumper.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>

#include "base/log.h"
#include "base/process.h"
#include "base/text.h"
#include "dump/foreign_ring.h"
#include "dump/memory_report.h"
#include "dump/ring_source.h"
#include "recorder/ring/collective.h"
#include "recorder/ring/memory_area.h"
#include "recorder/ring/snapshot.h"
#include "triggers/job/peer_watch.h"
#include "triggers/job/peers.h"
#include "triggers/job/rank_link.h"
#include "triggers/signals/signal_mark.h"

namespace contprof {
namespace {

std::string what_is_wrong(const Incident& incident) {
  const Activity& range = incident.subject;
  const auto text = [](Ticks ticks) { return format_seconds(to_seconds(ticks)); };
  const std::string over = ", over the limit of " + text(incident.limit);
  const Measure measure = incident.rule->measure();
  if (measure == Measure::kTimeWithoutProgress) {
    return "has not advanced for " + text(range.end - range.advanced) + over;
  }
  return (range.is_open() ? "is still open after " : "took ") + text(range.end - range.start) +
         (measure == Measure::kDuration ? over
                                        : ", but usually takes " + text(range.baseline.usual));
}

std::string describe_collective(const Incident& incident) {
  const Activity& range = incident.subject;
  const CollectiveCall call = parse_collective_args(range.args);
  const std::string peer =
      call.peer < 0 ? ""
                    : fmt::format(" {} rank {}", range.name == "send" ? "to" : "from", call.peer);
  const std::string time = format_seconds(to_seconds(range.end - range.advanced));
  return fmt::format("{} #{}{} of group {} ", range.name, range.number, peer, call.group) +
         (range.is_open() ? "has not completed after " + time
                          : "failed after " + time + ": " + incident.error);
}

// Sets the trigger's subject, counts and reason.
void describe_breach(const Incident& incident, const WallClock& clock, Trigger& trigger) {
  const Activity& range = incident.subject;
  const double limit_s = to_seconds(incident.limit);
  const Subject& subject = trigger.subject.emplace(Subject{
      std::string(traits(range.category).name), range.name, describe_args(range.args), range.tid,
      clock.ns(range.start), clock.ns(range.end), range.is_open(), limit_s * 1e3});
  trigger.merged = incident.merged;
  trigger.suppressed = incident.suppressed;
  if (range.category == Category::kCollective) {
    trigger.reason = describe_collective(incident);
    return;
  }
  const std::string what =
      range.category == Category::kStep ? std::to_string(range.number) : "\"" + subject.name + "\"";
  trigger.reason = subject.category + " " + what +
                   (subject.args.empty() ? "" : " (" + subject.args + ")") + " " +
                   what_is_wrong(incident);
}

constexpr std::size_t kMaxWaiting = 64;
constexpr std::size_t kIncidentsRemembered = 16;
constexpr Ticks kFlushTime = ticks_from_ms(500);
constexpr Ticks kTimeToAttach = kTicksPerSecond;
constexpr Ticks kTimeForLastCommands = 10 * kTicksPerSecond;
constexpr std::size_t kMaxReason = 1024;

TriggerKind kind_of_incident(const DumpRequest& request) {
  if (request.is_of_death()) return TriggerKind::kCrash;
  return request.peer_request ? TriggerKind::named(request.peer_request->kind.str()) : request.kind;
}

bool is_hang_or_failure(const TriggerKind& kind) {
  return kind == TriggerKind::kCrash || kind == TriggerKind::kStall ||
         kind == TriggerKind::kCollectiveTimeout || kind == TriggerKind::kGpuError;
}

// For these the trouble may be happening now. Rules have had their stacks captured already.
bool wants_stacks(const DumpRequest& request) {
  const TriggerKind kind = kind_of_incident(request);
  return kind == TriggerKind::kSignal || is_hang_or_failure(kind);
}

Unfinished unfinished_in(const DumpRequest& request) {
  const bool may_never_end =
      request.kind == TriggerKind::kExit || is_hang_or_failure(kind_of_incident(request));
  return may_never_end ? Unfinished::kInclude : Unfinished::kLeave;
}

// The thread that crashed is about to sleep, and only then can its stack be read.
void wait_until_asleep(std::uint32_t tid) {
  constexpr int kLongestWaitMs = 500;
  for (int ms = 0; ms < kLongestWaitMs; ++ms, usleep(1000)) {
    if (process_status(static_cast<pid_t>(tid)).value_or(ProcessStatus{}).state != 'R') return;
  }
}

Trigger trigger_of(const DumpRequest& request, const RingView& view) {
  const WallClock clock = clock_of(view.header());
  Trigger trigger;
  trigger.kind = request.kind;
  trigger.time_ns = clock.ns(request.time);
  trigger.tid = request.tid;
  trigger.exception = request.is_exception;
  if (request.incident) describe_breach(*request.incident, clock, trigger);
  trigger.merged += request.merged;
  std::string reason(cut_utf8(request.reason, kMaxReason));
  if (request.incident && !reason.empty())
    reason += request.peer_request ? "; here, " : "; meanwhile, ";
  trigger.reason.insert(0, reason);
  return trigger;
}

std::optional<std::int64_t> memory_left(const RingView& view) {
  const std::optional<memory::Row> latest = MemoryArea(view).fixed().latest.try_load();
  if (!latest || latest->limit <= 0) return std::nullopt;
  return latest->limit - latest->used_high;
}

}  // namespace

DumpResult no_dump() {
  std::promise<std::string> none;
  none.set_value({});
  return none.get_future().share();
}

bool is_pending(const DumpResult& result) {
  return result.valid() && result.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
}

Dumper::Dumper(DumpParts parts) : parts_(std::move(parts)) {
  thread_.start("contprof-dump", [this](BackgroundThread& /*self*/) { run(); });
}

std::optional<DumpResult> Dumper::enqueue(std::optional<DumpRequest> request) {
  const std::lock_guard lock(mutex_);
  if (closed_.load() || (request && jobs_.size() >= kMaxWaiting)) return std::nullopt;
  jobs_.push_back({std::move(request), {}});
  unfinished_.fetch_add(1);
  parts_.ring.view().control_block().dumps_due.fetch_add(1);
  thread_.wake();
  return jobs_.back().result.get_future().share();
}

DumpResult Dumper::submit(DumpRequest request) {
  if (auto result = enqueue(std::move(request))) return *result;
  parts_.archive.count_failure();
  say_once(closed_.load() ? "no dump was written: the recorder is stopping"
                          : "dumps are being skipped: too many are waiting for the disk");
  return no_dump();
}

DumpResult Dumper::barrier() { return enqueue(std::nullopt).value_or(no_dump()); }

bool Dumper::finish_by(Ticks deadline) {
  {
    const std::lock_guard lock(mutex_);
    closed_.store(true);
  }
  return thread_.stop_by(deadline);
}

void Dumper::run() {
  for (;;) {
    const bool last_round = thread_.stopping();
    std::vector<Job> jobs;
    {
      const std::lock_guard lock(mutex_);
      jobs.swap(jobs_);
    }
    for (Job& job : jobs) carry_out(job);
    if (last_round) return parts_.archive.command().wait_until(now() + kTimeForLastCommands);
    thread_.sleep_until(kNever);
  }
}

void Dumper::carry_out(Job& job) {
  std::optional<Peers> peers;
  const auto guarded = [this](const auto& step) {
    try {
      step();
    } catch (const std::exception& error) {
      say_once(std::string("no dump was written: ") + error.what());
      parts_.archive.count_failure();
    }
  };
  std::string path;
  if (job.request) {
    reserve_.release();
    guarded([&] { path = write(*job.request, peers); });
    reserve_.refill();
  } else {
    parts_.ranks.linger();
  }
  unfinished_.fetch_sub(1);
  job.result.set_value(path);
  if (peers) guarded([&] { peers->dump_unresponsive(parts_.archive, job.request->is_of_death()); });
  parts_.ring.view().control_block().dumps_due.fetch_sub(1);
}

std::string Dumper::write(DumpRequest& request, std::optional<Peers>& peers) {
  const RingView& view = parts_.ring.view();
  std::optional<PeerDumpRequest> incident = request.peer_request;
  if (const Written* done = incident ? find_written(incident->id) : nullptr) return done->path;

  const Ticks requested_until = incident ? to_ring_time(view.header(), incident->until_ns) : kNever;
  if (request.tid != 0) wait_until_asleep(request.tid);
  if (const auto signal = view.control_block().signal_detail.try_load();
      signal && request.kind == TriggerKind::kCrash && !request.is_exception) {
    record_fatal_signal(*signal, request.tid);
  }
  if (check_peers_ && request.kind != TriggerKind::kExit) check_peers_();
  if (wants_stacks(request)) parts_.stack_capture.ask(std::min(now(), requested_until));
  parts_.stack_capture.serve();
  for (Source* source : parts_.sources) source->flush(now() + kFlushTime, unfinished_in(request));
  parts_.ring.maintain();
  const Ticks until = std::min(now(), requested_until);
  Trigger trigger = trigger_of(request, view);
  Ticks began = request.incident ? request.incident->subject.start : request.time;
  if (const Ticks paused_at = view.control_block().paused_at.load())
    began = std::min(began, paused_at);

  bool is_own_crash = false;
  bool is_first_on_host = incident && incident->from_other_host != 0;
  if (is_first_on_host) {
    peers.emplace(parts_.ring, parts_.ring_folder).wait_for_turn();
    peers->request_dumps(*incident);
  } else if (!incident && request.kind != TriggerKind::kExit) {
    peers.emplace(parts_.ring, parts_.ring_folder, parts_.peer_watch.ended_rings()).wait_for_turn();
    incident = earlier_failure(request, *peers);
    if (incident) {
      peers->request_only_dead(*incident);
    } else if (incident = incident_to_join(request); !incident) {
      incident = own_incident(request, trigger, until);
      is_first_on_host = true;
      is_own_crash = request.kind == TriggerKind::kCrash;
      if (all_ranks_.load() || request.kind == TriggerKind::kCollectiveTimeout ||
          request.kind == TriggerKind::kSlowdown) {
        parts_.ranks.spread(*incident);
      }
      peers->request_dumps(*incident);
    }
    peers->end_turn();
    // A crash is owed a dump that gives its own reason, and an attachment one to be in.
    const bool is_owed = request.kind == TriggerKind::kCrash || !request.attachments.empty();
    const Written* done = is_owed ? nullptr : find_written(incident->id);
    if (done != nullptr) return done->path;
  }
  if (incident) began = std::min(began, to_ring_time(view.header(), incident->trouble_began_ns));
  const std::uint64_t id = incident ? incident->id : random_id();
  trigger.incident = id_text(id);

  std::map<std::string, std::string> attachments = std::move(request.attachments);
  attach_memory_report(view, /*is_alive=*/true, attachments);
  attachments.merge(parts_.peer_watch.memory_of_killed_helpers());
  if (attach_ && !is_hang_or_failure(kind_of_incident(request))) attach_(attachments);
  // At exit, other libraries' static objects may be gone.
  if (view.control_block().placing.try_load() && request.kind != TriggerKind::kExit) {
    for (Source* source : parts_.sources) source->attach(attachments, now() + kTimeToAttach);
  }

  RingSource recording(view, began, until);
  recording.info().attachments = std::move(attachments);
  recording.info().trigger = trigger;
  recording.info().sources = statuses_of(parts_.sources);
  std::string path = parts_.archive.store(recording, recording.info(), request.observer.get());
  if (is_first_on_host) parts_.archive.explain(path, recording.info(), memory_left(view));
  if (written_.size() == kIncidentsRemembered) written_.pop_front();
  if (incident) written_.push_back({*incident, path, is_own_crash});
  return path;
}

PeerDumpRequest Dumper::own_incident(const DumpRequest& request, const Trigger& trigger,
                                     Ticks until) const {
  const Header& header = parts_.ring.view().header();
  const ClockSync sync = sync_clocks();
  const auto wall_ns = [&sync](Ticks time) { return sync.wall_ns + (time - sync.ticks) * kTickNs; };
  PeerDumpRequest incident{
      random_id(), wall_ns(request.time), 0, wall_ns(request.time), wall_ns(until), 0, {}, {}};
  if (request.incident) {
    incident.trouble_began_ns = wall_ns(request.incident->subject.start);
    incident.trouble_ended_ns = wall_ns(request.incident->subject.end);
  }
  incident.kind = incident.kind.of(kind_of_incident(request).name());
  const std::string where = trigger.kind.name() + " in " + describe_process(header) +
                            (trigger.reason.empty() ? "" : ": ");
  incident.cause = incident.cause.of((request.is_of_death() ? "" : where) + trigger.reason);
  return incident;
}

// A peer's incident that this request is part of, as when both saw the same trouble at once, or
// one signal went to the whole job.
std::optional<PeerDumpRequest> Dumper::incident_to_join(const DumpRequest& request) const {
  constexpr Ticks kSameTimeout = 5 * kTicksPerSecond;
  constexpr Ticks kAtOnce = 2 * kTicksPerSecond;
  const RingView& view = parts_.ring.view();
  for (Mailbox<PeerDumpRequest>& mailbox : view.control_block().dump_requests) {
    const std::optional<PeerDumpRequest> other = mailbox.peek();
    if (!other) continue;
    const bool are_alike = other->kind.str() == request.kind.name() ||
                           (request.incident && other->trouble_ended_ns != 0);
    const Ticks other_until = to_ring_time(view.header(), other->until_ns);
    // A caller is owed a dump that gives its own reason.
    const bool is_covered = other_until >= request.time && request.kind != TriggerKind::kCall;
    const bool is_to_come = find_written(other->id) == nullptr && now() - other_until < kAtOnce;
    // Ranks enter a collective, and so time out in it, some seconds apart. One that began after
    // the other's dump is another hang.
    const bool was_open = !request.incident || request.incident->subject.start <= other_until;
    if (was_open && request.kind == TriggerKind::kCollectiveTimeout &&
        other->kind.str() == request.kind.name() && now() - other_until < kSameTimeout) {
      mailbox.take(other->id);
      return other;
    }
    if (!are_alike || !(is_covered || is_to_come)) continue;
    mailbox.take(other->id);
    return other;
  }
  return std::nullopt;
}

// One failure brings others: ranks raise the same exception or lose their peer, and a launcher ends
// those that hang. They all belong to the first one's incident.
std::optional<PeerDumpRequest> Dumper::earlier_failure(const DumpRequest& request,
                                                       const Peers& peers) const {
  constexpr Ticks kCrashFollowsWithin = 10 * kTicksPerSecond;
  constexpr Ticks kKillFollowsWithin = 60 * kTicksPerSecond;
  const bool is_crash = request.kind == TriggerKind::kCrash;
  if (!is_crash && !request.is_of_death()) return std::nullopt;
  const RingView& view = parts_.ring.view();
  std::vector<PeerDumpRequest> known;
  for (const Written& dump : written_) {
    if (!dump.is_own_crash || !is_crash) known.push_back(dump.incident);
  }
  for (const Mailbox<PeerDumpRequest>& mailbox : view.control_block().dump_requests) {
    if (const std::optional<PeerDumpRequest> other = mailbox.peek()) known.push_back(*other);
  }
  std::erase_if(known, [&](const PeerDumpRequest& other) {
    const Ticks age = request.time - to_ring_time(view.header(), other.until_ns);
    if (age > (is_crash ? kCrashFollowsWithin : kKillFollowsWithin)) return true;
    if (TriggerKind::named(other.kind.str()) == TriggerKind::kCrash) return false;
    // Trouble that the job has got over is not why it was killed.
    return is_crash || other.trouble_ended_ns == 0 ||
           !peers.has_open_range_from({other.trouble_began_ns - 10 * kMsNs, other.until_ns});
  });
  if (known.empty()) return std::nullopt;
  return std::ranges::max(known, {}, &PeerDumpRequest::until_ns);
}

const Dumper::Written* Dumper::find_written(std::uint64_t incident) const {
  const auto found =
      std::find_if(written_.begin(), written_.end(),
                   [incident](const Written& dump) { return dump.incident.id == incident; });
  return found != written_.end() ? &*found : nullptr;
}

}  // namespace contprof
