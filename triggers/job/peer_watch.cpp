#include "triggers/job/peer_watch.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>

#include "base/process.h"
#include "dump/foreign_ring.h"
#include "recorder/event_names.h"
#include "recorder/ring/memory_area.h"
#include "recorder/ring/ring_search.h"
#include "recorder/ring/span.h"
#include "triggers/job/peers.h"

namespace contprof {
namespace {

constexpr std::size_t kMostWatched = 256;
// A killed process's ring is kept this long for the dump, and takes its memory meanwhile.
constexpr Ticks kTimeToDumpKilled = 10 * kTicksPerSecond;
// A helper that held up a step may have exited by the time that step is dumped.
constexpr Ticks kTimeToDumpHelper = 2 * kTicksPerSecond;
// A loader or a pool may take this long to give up on a worker.
constexpr Ticks kTimeToMissHelper = 60 * kTicksPerSecond;
constexpr std::ptrdiff_t kMostHelpersKept = 8;
// A process that is being killed may lose its lock before its main thread knows.
constexpr Ticks kTimeToVanish = kTicksPerSecond / 2;

// A LastStack is where a process asked for its own end, or else where its main thread was last
// seen.
class LastStack final : public EventSink {
 public:
  bool wants(Section section, std::int64_t /*begin_ns*/, std::int64_t /*end_ns*/) const override {
    return section == Section::kOverview;
  }
  void begin(const RecordingInfo& info) override { pid_ = info.pid; }
  void event(const Event& event) override {
    const bool is_own_end = event.category == Category::kMark &&
                            (event.name == kExitName || (event.name == kSignalSentName &&
                                                         number_arg(event.args, "pid") == pid_));
    const bool is_sample = event.category == Category::kSample && event.tid == pid_;
    if (is_final_ || event.stack.empty() || !(is_own_end || (is_sample && event.end_ns >= ns_)))
      return;
    is_final_ = is_own_end && event.name == kExitName;
    ns_ = event.end_ns + (is_own_end ? kSecondNs : 0);
    frames.clear();
    for (const Frame& frame : event.stack)
      frames.push_back({std::string(frame.function), std::string(frame.file), frame.line});
  }

  std::vector<OwnedFrame> frames;

 private:
  std::uint32_t pid_ = 0;
  std::int64_t ns_ = 0;
  bool is_final_ = false;
};

void record_end_of(const RingFile& ring, bool has_left) {
  const ControlBlock& theirs = ring.control_block();
  const auto pid = static_cast<pid_t>(ring.header().pid);
  const std::optional<ProcessStatus> zombie = process_status(pid);
  const std::optional<SignalDetail> signal = theirs.signal_detail.try_load();
  const std::int32_t status = theirs.exit_status.load();
  const bool has_failed = !has_left || status != 0 || signal;
  // A helper's usual end is no news, and one that has only stopped recording has not ended.
  if (!has_failed && (theirs.is_helper.load() != 0 || ring.visible_pid() != 0)) return;
  ArgsBuilder args;
  args.add("pid", std::int64_t{pid}).add("program", unpadded(ring.header().program));
  if (zombie && zombie->state == 'Z' && zombie->started_at == theirs.process_started_at) {
    add_wait_status(args, zombie->wait_status);
  } else if (status != 0) {
    args.add("status", std::int64_t{status});
  } else if (signal) {
    args.add("signal", signal_name(signal->signal));
  } else if (has_left) {
    args.add("clean", std::int64_t{1});
  }
  LastStack last;
  if (has_failed) {
    ForeignRingSource recording(ring.view(), /*is_alive=*/false, std::nullopt);
    args.add("last_seen_ns", recording.info().end_ns);
    recording.read(last);
  }
  record_mark_with_stack(kProcessEndedName, args.bytes(), last.frames);
}

}  // namespace

bool PeerWatch::add(std::unique_ptr<RingFile> ring) {
  const ControlBlock& mine = ring_.view().control_block();
  const ControlBlock& theirs = ring->control_block();
  const bool is_known = std::ranges::any_of(watched_, [&theirs](const Watched& one) {
    return one.ring->control_block().ring_id == theirs.ring_id;
  });
  if (is_known || watched_.size() == kMostWatched || !ring->is_mine() || !ring->is_alive() ||
      theirs.job.str() != mine.job.str() || theirs.pid_namespace != mine.pid_namespace) {
    return false;
  }
  watched_.push_back({std::move(ring)});
  return true;
}

void PeerWatch::announce() {
  constexpr int kMostAncestors = 3;  // a fork server may stand between
  RingFiles rings;
  if (ring_.view().control_block().is_helper.load() != 0) {
    pid_t pid = getppid();
    for (int i = 0; i < kMostAncestors && pid > 0 && (rings = rings_held_by(pid)).empty(); ++i)
      pid = process_status(pid).value_or(ProcessStatus{}).parent;
  } else {
    rings = Peers(ring_, ring_folder_).take_rings();
    std::erase_if(rings, [](const auto& ring) { return ring->control_block().is_helper != 0; });
  }
  for (std::unique_ptr<RingFile>& ring : rings) {
    ControlBlock& theirs = ring->control_block();
    if (!add(std::move(ring))) continue;
    theirs.newcomers[theirs.newcomers_announced.fetch_add(1) % theirs.newcomers.size()] = getpid();
    theirs.ring_doorbell();
  }
}

void PeerWatch::measure_workers() {
  MemoryArea::Fixed& mine = MemoryArea(ring_.view()).fixed();
  if (ring_.view().control_block().is_helper.load() != 0 || !mine.latest.try_load()) return;
  std::set<pid_t> recorded;
  std::int64_t bytes = 0;
  for (const Watched& watched : watched_) {
    recorded.insert(static_cast<pid_t>(watched.ring->header().pid));
    // Only a helper's ring is small enough to map.
    if (watched.kept_until != 0 || watched.ring->control_block().is_helper.load() == 0) continue;
    if (const auto latest = MemoryArea(watched.ring->view()).fixed().latest.try_load())
      bytes += std::clamp<std::int64_t>(latest->own_low, 0, INT64_MAX >> 10);
  }
  const ForkMeter::Totals forks = forks_.read(recorded);
  mine.workers_bytes.store(bytes + forks.bytes, kRelaxed);
  mine.forks_bytes.store(forks.bytes, kRelaxed);
  mine.forks_copied.store(forks.copied, kRelaxed);
}

void PeerWatch::keep_memory_of(const MemoryReport& report) {
  constexpr std::size_t kMostKept = 4;
  if (report.history.empty()) return;
  const std::lock_guard lock(mutex_);
  killed_helpers_.push_back(
      {report.pid, now() + kTimeToMissHelper, report.history.back().own_high, to_json(report)});
  std::ranges::sort(killed_helpers_, std::greater(), &KilledHelper::bytes);
  killed_helpers_.resize(std::min(killed_helpers_.size(), kMostKept));
}

std::map<std::string, std::string> PeerWatch::memory_of_killed_helpers() const {
  const std::lock_guard lock(mutex_);
  std::map<std::string, std::string> attachments;
  for (const KilledHelper& helper : killed_helpers_)
    attachments[fmt::format("{}.{}", kMemoryAttachment, helper.pid)] = helper.report;
  return attachments;
}

bool PeerWatch::check_one(Watched& watched, bool for_dump, std::optional<std::string>& reason) {
  const RingFile& ring = *watched.ring;
  const bool is_recovered = !ring.name().empty() && ring.is_removed();
  if (watched.kept_until != 0) return !is_recovered && now() < watched.kept_until;
  if (ring.is_alive() && (!for_dump || ring.visible_pid() != 0)) return true;
  if (watched.ended_at == 0) watched.ended_at = now();
  const std::optional<FatalSignal> end = fatal_signal(ring.control_block());
  if (!end && ring.visible_pid() != 0 && now() - watched.ended_at < kTimeToVanish) return true;
  const bool has_left = has_left_on_purpose(ring) || (end && end->signal == kEndedBeforeDump);
  const bool is_helper = ring.control_block().is_helper.load() != 0;
  record_end_of(ring, has_left);
  if (is_helper && has_left) {
    const auto kept =
        std::ranges::count_if(watched_, [](const Watched& one) { return one.kept_until != 0; });
    watched.kept_until = now() + kTimeToDumpHelper;
    return kept < kMostHelpersKept;
  }
  if (has_left || is_recovered) return false;
  if (is_helper) {
    // Pools kill their workers as a matter of course, but may never notice the OOM killer.
    const MemoryReport report = read_memory_report(ring.view(), /*is_alive=*/false);
    if (end || !was_oom_killed(report)) {
      keep_memory_of(report);
      return false;
    }
  }
  watched.kept_until = now() + kTimeToDumpKilled;
  reason = "crash in " + describe_process(ring.header()) + ": it has died";
  return true;
}

std::optional<std::string> PeerWatch::check(bool for_dump) {
  for (std::atomic<std::int32_t>& newcomer : ring_.view().control_block().newcomers) {
    if (newcomer.load() == 0) continue;
    for (std::unique_ptr<RingFile>& ring : rings_held_by(newcomer.exchange(0)))
      add(std::move(ring));
  }
  std::optional<std::string> reason;
  std::vector<std::string> paths;
  for (Watched& watched : watched_) {
    if (!check_one(watched, for_dump, reason)) {
      watched.ring.reset();
    } else if (watched.kept_until != 0 && watched.ring->name().empty()) {
      paths.push_back(watched.ring->path_of_descriptor());
    }
  }
  std::erase_if(watched_, [](const Watched& watched) { return watched.ring == nullptr; });
  if (!for_dump) measure_workers();
  const std::lock_guard lock(mutex_);
  ended_rings_ = std::move(paths);
  std::erase_if(killed_helpers_, [](const KilledHelper& one) { return now() > one.kept_until; });
  return reason;
}

bool PeerWatch::follow_engines() {
  ControlBlock& mine = ring_.view().control_block();
  bool is_paused = mine.engine_paused.load() != 0;
  const bool is_news = is_paused != std::exchange(was_paused_, is_paused);
  std::uint32_t steps = 0;
  for (const Watched& watched : watched_) {
    if (watched.ended_at != 0) continue;
    ControlBlock& theirs = watched.ring->control_block();
    if (is_news) theirs.ring_doorbell();
    steps += theirs.engine_steps.load();
    is_paused = is_paused || theirs.engine_paused.load() != 0;
  }
  if (steps != std::exchange(engine_steps_, steps)) mine.peer_stepped_at.store(now());
  return is_paused;
}

bool PeerWatch::share_lateness() {
  ControlBlock& mine = ring_.view().control_block();
  const Ticks time = now();
  if (const Ticks age = within_reach(mine.peer_is_late_by.exchange(0)); age > 0)
    ring_.sampling().boost({time - age, time + SamplingState::kLateFor});
  const Ticks since = ring_.sampling().late_since.exchange(0);
  if (since == 0) return false;
  // A helper waits for its parent only when it has no work.
  if (mine.is_helper.load() != 0) return true;
  constexpr std::uint32_t kBetweenWordsMs = 100;
  const auto now_ms = static_cast<std::uint32_t>(monotonic_ns() / 1'000'000);
  for (const Watched& watched : watched_) {
    // When all ranks are late, each need hear it from only one.
    ControlBlock& theirs = watched.ring->control_block();
    if (watched.ended_at != 0 || now_ms - theirs.peer_was_late_at_ms.load() < kBetweenWordsMs)
      continue;
    theirs.peer_was_late_at_ms.store(now_ms);
    theirs.peer_is_late_by.store(time - since);
    theirs.ring_doorbell();
  }
  return true;
}

void PeerWatch::close() {
  const std::lock_guard lock(mutex_);
  ended_rings_.clear();
  watched_.clear();
}

std::vector<std::string> PeerWatch::ended_rings() const {
  const std::lock_guard lock(mutex_);
  return ended_rings_;
}

}  // namespace contprof
