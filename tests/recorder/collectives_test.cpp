#include <algorithm>
#include <cstring>
#include <numeric>
#include <thread>

#include "recorder/ring/collective.h"
#include "tests/support/support.h"
#include "triggers/rules/collective_watch.h"

namespace contprof::test {
namespace {

OpenSpan begin_reduction(std::string_view group, std::uint64_t sequence) {
  return begin_collective({group, "all_reduce", "gloo", sequence, sequence << 20, "float32"});
}

std::vector<std::uint64_t> numbers_in(const Collected& recording, Section section) {
  std::vector<std::uint64_t> numbers;
  for (const KeptEvent& event : recording.events) {
    if (event.category == Category::kCollective && event.section == section) {
      numbers.push_back(event.number);
    }
  }
  return numbers;
}

// Shows a watch, whose limit is the default, what is open at each second.
struct WatchedJob {
  CollectiveWatch watch;
  ExemptIntervals exempt;
  CollectiveWatch::Status status{0, {}, 100, 100};

  void enqueue(std::uint64_t number, const char* kind = "all_reduce", const char* group = "0") {
    ArgsBuilder args;
    add_collective_args(args, {group, {}, "gloo", 0, 0, ""}, Outcome::kCompleted);
    status.open.push_back({.category = Category::kCollective,
                           .flags = kUnfinished,
                           .start = status.time + 1,
                           .number = number,
                           .name = kind,
                           .args = std::string(args.bytes()),
                           .advanced = status.time + 1});
  }
  // The seconds until it fires, or 0 if it does not within `limit`.
  int wait(int limit) {
    for (int waited = 1; waited <= limit; ++waited) {
      status.time += seconds(1);
      for (Activity& call : status.open) call.end = status.time;
      if (watch.observe(status, exempt)) return waited;
    }
    return 0;
  }
  void complete_all() {
    status.open.clear();
    wait(1);
  }
};

TEST_CASE("a group's last collectives outlast both lanes, and come once") {
  const TestRing ring;
  for (std::uint64_t i = 1; i <= 300; ++i) end_collective(begin_reduction("0", i), i == 300);
  const OpenSpan open = begin_reduction("0", 301);
  std::vector<std::uint64_t> last(kCollectivesKept);
  std::iota(last.begin(), last.end(), 45);
  CHECK(numbers_in(ring.read(), Section::kCollectives) == last);
  CHECK(ring.read().count("all_reduce") == 301);

  while (ring.laps(Lane::kOverview) < 3) add_event(Category::kSample, "flood");
  const Collected flooded = ring.read();
  CHECK(numbers_in(flooded, Section::kOpen) == std::vector<std::uint64_t>{301});
  CHECK(numbers_in(flooded, Section::kCollectives) == last);
  const KeptEvent& failed = flooded.events[kCollectivesKept];
  CHECK(failed.flags == (kOverlapping | kFailed));
  CHECK(describe_args(failed.args) == "group=0 backend=gloo dtype=float32 bytes=314572800");
  end_collective(open);
}

TEST_CASE("a dump has each of a busy group's collectives exactly once") {
  const TestRing ring;
  std::atomic<bool> done{false};
  std::thread rank([&done] {
    for (std::uint64_t i = 1; i <= 1000; ++i) {
      end_collective(begin_reduction("0", i));
      std::this_thread::yield();
    }
    done = true;
  });
  for (bool last = false; !last;) {
    last = done;
    std::vector<std::uint64_t> numbers;
    for (const KeptEvent& event : ring.read().events) numbers.push_back(event.number);
    std::ranges::sort(numbers);
    CHECK(std::ranges::adjacent_find(numbers) == numbers.end());
    CHECK((numbers.empty() || numbers.back() == numbers.size()));
  }
  rank.join();
}

TEST_CASE("a group that does not fit is counted, and a destroyed one gives way") {
  const TestRing ring;  // has room for one
  const std::vector<std::uint32_t> pair{0, 1};
  declare_group("first", pair);
  end_collective(begin_reduction("first", 1));
  end_collective(begin_reduction("second", 2));
  CHECK(ring.read().lost("collective_missed") == 1);
  CHECK(ring.read().count("all_reduce") == 2);
  retire_group("first");
  CHECK(ring.read().info.groups.at("first") == pair);
  end_collective(begin_reduction("second", 3));
  CHECK(numbers_in(ring.read(), Section::kCollectives) == std::vector<std::uint64_t>{3});
  CHECK(ring.read().info.groups.empty());
}

TEST_CASE("large groups keep their members in order") {
  const TestRing ring;
  Random random(6);
  std::vector<std::vector<std::uint32_t>> groups(4);
  for (std::uint32_t i = 0; i < 100'000; ++i) groups[0].push_back(3 + 8 * i);
  for (std::uint32_t i = 5000; i > 0; --i) groups[1].push_back(i);
  for (std::uint32_t i = 0; i < 3500; ++i) groups[2].push_back(10 * i + random.below(10));
  for (std::uint32_t i = 0; i < 500; ++i) groups[3].push_back(random.next());
  for (const auto& ranks : groups) {
    declare_group("0", ranks);
    CHECK(ring.read().info.groups.at("0") == ranks);
  }
  CHECK(ring.read().lost() == 0);
}

TEST_CASE("any bytes can be read as groups") {
  const TestRing ring;
  Random random(7);
  std::size_t with_calls = 0;
  for (int round = 0; round < 100; ++round) {
    const std::span<std::byte> area = ring->view().groups();
    for (std::size_t at = 0; at < area.size(); at += 8) {
      const std::uint64_t word = random.below(3) == 0 ? random.any_size() : 2;
      std::memcpy(&area[at], &word, 8);
    }
    const Collected recording = ring.read();
    with_calls += recording.events.empty() ? 0 : 1;
    CHECK(recording.events.size() <= kCollectivesKept);
  }
  CHECK(with_calls > 0);
}

TEST_CASE("a collective that hangs fires once, with all that queues behind it") {
  WatchedJob job;
  job.enqueue(101);
  job.enqueue(7, "all_reduce", "1");
  CHECK(job.wait(100) == 61);
  job.enqueue(102);
  CHECK(job.wait(500) == 0);
  job.status.open.erase(job.status.open.begin());
  CHECK(job.wait(1) == 0);
  job.complete_all();
  job.enqueue(103);
  CHECK(job.wait(100) == 61);
}

TEST_CASE("start-up has more time than the collective rule gives") {
  WatchedJob job;
  job.status.completed = job.status.reductions = 0;
  job.enqueue(1, "barrier");
  CHECK(job.wait(1000) == 0);
  job.complete_all();
  job.status.completed = 1;
  job.enqueue(2);
  CHECK(job.wait(1000) == 301);
  job.complete_all();
  job.enqueue(500);  // the recorder has started late
  CHECK(job.wait(1000) == 61);
}

TEST_CASE("a collective is excused by freezes and by any rank's expect_slow") {
  WatchedJob job;
  job.enqueue(101);
  job.status.a_rank_is_slow = true;
  CHECK(job.wait(200) == 0);
  job.status.a_rank_is_slow = false;
  CHECK(job.wait(20) == 0);
  job.watch.note_freeze({job.status.time, job.status.time + seconds(300)});
  job.status.time += seconds(300);
  job.exempt.begin(job.status.time);
  CHECK(job.wait(100) == 0);
  job.exempt.end(job.status.time);
  CHECK(job.wait(100) == 41);
}

TEST_CASE("a peer's dump stands for a collective's hang only if it comes about as late") {
  for (const int peers_wait : {5, 58}) {
    WatchedJob job;
    job.enqueue(101);
    job.wait(5);
    job.watch.join(job.status, {job.status.time - seconds(peers_wait), job.status.time});
    CHECK(job.wait(200) == (peers_wait == 5 ? 56 : 0));
  }
}

TEST_CASE("a receive that waits for work hides no hang, and fires ever less") {
  WatchedJob job;
  job.enqueue(5, "recv");
  CHECK(job.wait(100) == 61);
  job.enqueue(101);
  CHECK(job.wait(100) == 61);
  job.complete_all();
  job.enqueue(6, "recv");
  CHECK(job.wait(1000) == 4 * 122);
}

TEST_CASE("the latest collective rule is the one in force") {
  WatchedJob job;
  job.watch.set_rule(0, std::make_shared<CollectiveRule>(seconds(10)));
  job.watch.set_rule(1, std::make_shared<CollectiveRule>(kNever));
  job.enqueue(101);
  CHECK(job.wait(100) == 0);
  job.watch.set_rule(1, nullptr);
  CHECK(job.wait(100) == 1);
}

}  // namespace
}  // namespace contprof::test
