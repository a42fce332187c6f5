// Following a ring while it is written, and keeping time for days.
#include <atomic>
#include <map>
#include <thread>

#include "dump/dump_folder.h"
#include "fr_dump/input/recording_files.h"
#include "recorder/ring/follower.h"
#include "tests/support/support.h"
#include "triggers/storage/streamer.h"

namespace contprof::test {
namespace {

constexpr std::uint64_t kEventsOfEachWriter = 60'000;

// Each thread numbers its events from 1.
std::vector<std::jthread> start_numbering_writers(std::atomic<int>& running) {
  std::vector<std::jthread> writers;
  for (int left = running.load(); left > 0; --left) {
    writers.emplace_back([&running] {
      for (std::uint64_t number = 1; number <= kEventsOfEachWriter; ++number) {
        add_event(Category::kOp, "numbered", 0, number);
      }
      --running;
    });
  }
  return writers;
}

TEST_CASE("a follower delivers each event once and in order, or counts it") {
  const TestRing ring;
  const SteadyWallClock clock(sync_clocks());
  add_event(Category::kOp, "from before");
  Follower follower(ring->view(), Lane::kDetail);
  std::map<std::uint32_t, std::uint64_t> latest;
  std::uint64_t delivered = 0;
  std::uint64_t wrong = 0;
  const auto read = [&] {
    const Ticks until = now();
    follower.read(until, clock, [&](const Event& event) {
      ++delivered;
      wrong += event.number <= std::exchange(latest[event.tid], event.number) ||
               event.name != "numbered" || event.end_ns > clock.ns(until);
    });
  };
  std::atomic<int> running = 3;
  {
    const auto writers = start_numbering_writers(running);
    const std::jthread skipper([&] {
      while (running.load() > 0) follower.skip_overwritten();
    });
    while (running.load() > 0) read();
  }
  read();
  CHECK(wrong == 0);
  CHECK(delivered + follower.take_missed() == 3 * kEventsOfEachWriter);

  running = 4;
  delivered = 0;
  latest.clear();
  start_numbering_writers(running);
  read();
  const std::uint64_t missed = follower.take_missed();
  CHECK(missed > 0);
  CHECK(delivered + missed == 4 * kEventsOfEachWriter);
}

TEST_CASE("a stream's files hold what was written, less what it counted as dropped") {
  const TempDir folder;
  const TestRing ring;
  // Shares no ownership, as the ring outlives it.
  Streamer streamer({std::shared_ptr<Ring>(), ring.operator->()}, {},
                    {folder.path(), 16 * kMiB, 3600});
  std::atomic<int> running = 2;
  start_numbering_writers(running);
  const auto dropped = [&] {
    return ring->view().header().lost[index_of(Loss::kStreamDropped)].load();
  };
  streamer.finish();

  std::vector<Recording> processes = RecordingFiles(folder.files()).processes(std::nullopt);
  REQUIRE(processes.size() == 1);
  processes.front().with_source([&](EventSource& source) {
    const Collected recording = collect(source);
    CHECK(recording.events.size() + dropped() == 2 * kEventsOfEachWriter);
    CHECK(recording.lost("stream_dropped") == dropped());
  });
  CHECK(list_dumps(folder.path()).empty());
}

TEST_CASE("a steady clock keeps up with a wandering rate, and never changes the past") {
  constexpr std::int64_t kEpochNs = 1'700'000'000'000'000'000;
  Random random(5);
  ClockSync sync{0, 0, kEpochNs};
  SteadyWallClock clock(sync);
  std::int64_t ppm = 40;
  std::int64_t worst_ns = 0;
  int changed = 0;
  for (int second = 0; second < 7 * 86400; ++second) {
    if (second % 600 == 0) ppm += static_cast<std::int64_t>(random.below(5)) - 2;
    const Ticks earlier = sync.ticks - static_cast<Ticks>(random.below(seconds(3600)));
    const std::int64_t as_it_was = clock.ns(earlier);
    sync.ticks += kTicksPerSecond;
    sync.monotonic_ns += 1'000'000'000 + ppm * 1000;
    sync.wall_ns = kEpochNs + sync.monotonic_ns;
    changed += !clock.follow(sync) || clock.ns(earlier) != as_it_was;
    worst_ns = std::max(worst_ns, std::abs(clock.ns(sync.ticks) - sync.wall_ns));
  }
  CHECK(changed == 0);
  CHECK(worst_ns < 200'000);
  CHECK(std::abs(clock.ns(0) - kEpochNs) < 1000);
  sync.wall_ns -= 1'000'000'000;
  CHECK_FALSE(clock.follow(sync));
}

}  // namespace
}  // namespace contprof::test
