#include "triggers/storage/streamer.h"

#include <fmt/core.h>

#include <algorithm>
#include <mutex>

#include "base/background.h"
#include "base/log.h"
#include "dump/ring_source.h"
#include "dump/stream/lane_stream.h"
#include "recorder/ring/follower.h"
#include "recorder/ring/group_table.h"
#include "recorder/ring/snapshot.h"
#include "recorder/ring/thread_names.h"

namespace contprof {
namespace {

// CUPTI can add half a second to this, and a kill may lose two.
constexpr Ticks kLongestRoundGap = kTicksPerSecond;
constexpr Ticks kShortestRoundGap = ticks_from_ms(10);
constexpr Ticks kTimeToRelease = ticks_from_ms(100);
constexpr Ticks kStuckAfter = 2 * kTicksPerSecond;
constexpr Ticks kTimeForLastRound = 3 * kTicksPerSecond;
// A disk that is nearly full fails on and off, which is still one trouble.
constexpr Ticks kQuietBetweenTroubles = 600 * kTicksPerSecond;

std::string stream_id(const std::string& random, unsigned clock_steps) {
  return fmt::format("{:.{}}{:04x}", random, StreamFileName::kRandomDigits, clock_steps & 0xffff);
}

}  // namespace

class Streamer::Work {
 public:
  Work(std::shared_ptr<Ring> ring, std::vector<Source*> sources, StreamSettings settings)
      : ring_(std::move(ring)), sources_(std::move(sources)), retention_(std::move(settings)) {
    round_.id = stream_id(random_, 0);
    round_.time.end_ns = clock_.ns(round_end_);
    watcher_.start("contprof-lag", [this](BackgroundThread&) { watch(); });
    writer_.start("contprof-stream", [this](BackgroundThread&) { run(); });
  }

  bool finish() {
    watcher_.stop();
    if (writer_.stop_by(now() + kTimeForLastRound)) return true;
    abandoned_.store(true);
    say("gave up waiting for the stream to " + folder() + "; that disk seems to be stuck");
    return false;
  }

  void add_stats(Json& json) const {
    const std::lock_guard lock(mutex_);
    json.open('{')
        .field("dir", folder())
        .field("events", totals_.events)
        .field("bytes", totals_.bytes);
    json.field("dropped", totals_.dropped).field("files_deleted", files_deleted_);
    json.field("behind_s", to_seconds(now() - saved_until_)).key("error");
    totals_.failure.empty() ? json.raw("null") : json.value(totals_.failure);
    json.close('}');
  }

 private:
  struct LaneWork {
    Follower follower;
    LaneStream files;
    std::uint64_t missed = 0;  // guarded by `mutex_`; in this round
  };

  const std::string& folder() const { return retention_.settings().folder; }

  void run() {
    Ticks gap = kShortestRoundGap;
    for (bool is_last = false; !is_last && !abandoned_.load();) {
      writer_.sleep_until(round_end_ + gap);
      is_last = writer_.stopping();
      const Ticks began = round_end_;
      busy_since_.store(now());
      const double laps = write_round();
      busy_since_.store(kNever);
      // A small ring must be read before it has gone round.
      const double quarter_lap = static_cast<double>(round_end_ - began) / std::max(4 * laps, 1e-3);
      gap = std::clamp(std::min(static_cast<Ticks>(quarter_lap), 2 * gap), kShortestRoundGap,
                       kLongestRoundGap);
    }
    for (LaneWork& lane : lanes_) lane.files.finish(round_);
  }

  // Returns how far the busier lane has gone round since the round before.
  double write_round() {
    for (Source* source : sources_) source->release_held(now() + kTimeToRelease);
    follow_clock();
    describe_round();
    double laps = 0;
    std::string failure;
    // The overview first, so that a kill never leaves detail that it does not cover.
    for (const Lane lane : kLanes) {
      if (abandoned_.load()) break;
      const std::uint64_t cursor = ring_->view().header().lanes[index_of(lane)].cursor.load();
      const std::uint64_t chunks = cursor - std::exchange(cursors_[index_of(lane)], cursor);
      laps = std::max(laps, static_cast<double>(chunks) /
                                ring_->view().geometry().lanes[index_of(lane)].chunk_count);
      if (std::string cause = write_lane(lanes_[index_of(lane)]); !cause.empty()) failure = cause;
    }
    const std::lock_guard lock(mutex_);
    totals_.failure = failure;
    files_deleted_ = retention_.deleted();
    if (failure.empty()) saved_until_ = round_end_;
    return laps;
  }

  // After a step, the stream goes on under a new id, so that no file has times from both sides.
  void follow_clock() {
    const ClockSync sync = sync_clocks();
    if (!clock_.follow(sync)) {
      for (LaneWork& lane : lanes_) lane.files.finish(round_);
      retention_.note_clock_step(sync.wall_ns - clock_.ns(sync.ticks));
      clock_ = SteadyWallClock(sync);
      round_.id = stream_id(random_, ++clock_steps_);
      round_.time.end_ns = clock_.ns(round_end_);
    }
    round_end_ = sync.ticks;
    round_.time = {round_.time.end_ns, clock_.ns(round_end_)};
  }

  void describe_round() {
    open_ = read_open_ranges(ring_->view(), round_end_, round_end_);
    round_.open.clear();
    for (const Activity& range : open_) round_.open.push_back(open_event(range, clock_));
    round_.info = identity_of(ring_->view());
    round_.info.trigger.kind = TriggerKind::kStream;
    for (GroupCopy& group : GroupTable(ring_->view()).read()) {
      if (!group.ranks.empty()) round_.info.groups[group.name] = std::move(group.ranks);
    }
    round_.info.threads = read_thread_names(ring_->view());
    round_.info.sources = statuses_of(sources_);
  }

  void describe_losses() {
    for (std::size_t i = 0; i < kLosses.size(); ++i) {
      round_.info.coverage.lost[std::string(kLosses[i].name)] =
          ring_->view().header().lost[i].load(kRelaxed);
    }
  }

  // Returns why it failed, if it did.
  std::string write_lane(LaneWork& lane) {
    describe_losses();
    lane.files.begin_round(round_);
    lane.follower.read(round_end_, clock_, [&](const Event& event) {
      // The ring's names are gone once it has been given up.
      if (!abandoned_.load(kRelaxed)) lane.files.event(event);
    });
    const bool is_whole = count_missed(lane, /*ends_round=*/true) == 0 && !abandoned_.load();
    describe_losses();
    const LaneStream::RoundResult outcome = lane.files.end_round(is_whole);
    ring_->count(Loss::kStreamDropped, outcome.dropped);
    if (!outcome.failure.empty()) {
      warn("events are not streamed to " + folder() + ": " + outcome.failure +
           "; they count as stream_dropped until that folder is fixed");
    } else if (outcome.remade_folder) {
      warn(folder() + " was removed, with what had been streamed to it; it has been made again");
    }
    const std::lock_guard lock(mutex_);
    totals_.events += outcome.events;
    totals_.bytes += outcome.bytes;
    totals_.dropped += outcome.dropped;
    return outcome.failure;
  }

  // Returns how many the lane has missed in this round.
  std::uint64_t count_missed(LaneWork& lane, bool ends_round) {
    std::unique_lock lock(mutex_);
    const std::uint64_t missed = lane.follower.take_missed();
    const std::uint64_t in_round = lane.missed + missed;
    lane.missed = ends_round ? 0 : in_round;
    totals_.dropped += missed;
    ring_->count(Loss::kStreamDropped, missed);
    lock.unlock();
    if (missed != 0) {
      warn("the stream to " + folder() +
           " is not keeping up; what it misses counts as stream_dropped; use a faster disk, or "
           "raise buffer");
    }
    return in_round;
  }

  // A thread that is stuck on the disk can count nothing, so this one does it meanwhile.
  void watch() {
    while (!watcher_.stopping()) {
      watcher_.sleep_until(now() + kLongestRoundGap);
      if (now() - busy_since_.load() < kStuckAfter) continue;
      for (LaneWork& lane : lanes_) {
        lane.follower.skip_overwritten();
        count_missed(lane, /*ends_round=*/false);
      }
    }
  }

  void warn(const std::string& message) {
    const Ticks time = now();
    if (time >= quiet_until_.exchange(time + kQuietBetweenTroubles)) say(message);
  }

  std::shared_ptr<Ring> ring_;
  std::vector<Source*> sources_;
  Retention retention_;
  std::string random_ = random_suffix();
  unsigned clock_steps_ = 0;
  SteadyWallClock clock_{sync_clocks()};
  std::array<LaneWork, kLanes.size()> lanes_{
      LaneWork{{ring_->view(), Lane::kOverview}, {retention_, Lane::kOverview}},
      LaneWork{{ring_->view(), Lane::kDetail}, {retention_, Lane::kDetail}}};
  std::array<std::uint64_t, kLanes.size()> cursors_{};
  Ticks round_end_ = now();
  std::vector<Activity> open_;  // holds the text of `round_.open`
  StreamRound round_;

  std::atomic<Ticks> busy_since_{kNever};
  std::atomic<Ticks> quiet_until_{0};
  std::atomic<bool> abandoned_{false};

  mutable std::mutex mutex_;  // guards the three below, and is never held on the disk
  LaneStream::RoundResult totals_;
  std::uint64_t files_deleted_ = 0;
  Ticks saved_until_ = round_end_;

  BackgroundThread watcher_;
  BackgroundThread writer_;
};

Streamer::Streamer(std::shared_ptr<Ring> ring, std::vector<Source*> sources,
                   StreamSettings settings)
    : work_(std::make_shared<Work>(std::move(ring), std::move(sources), std::move(settings))) {}

void Streamer::finish() {
  if (std::exchange(finished_, true) || work_->finish()) return;
  [[maybe_unused]] const auto* kept_for_the_stuck_thread = new std::shared_ptr<Work>(work_);
}

void Streamer::add_stats(Json& json) const { work_->add_stats(json); }

}  // namespace contprof
