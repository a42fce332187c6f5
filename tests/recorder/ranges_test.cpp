// Open ranges, their nesting, and the threads that write them.
#include <algorithm>
#include <latch>
#include <thread>

#include "recorder/ring/snapshot.h"
#include "recorder/ring/span.h"
#include "recorder/ring/thread_names.h"
#include "tests/support/support.h"

namespace contprof::test {
namespace {

// Pairs of one thread's unflagged ranges that overlap in part.
int count_crossings(const Collected& recording) {
  int crossings = 0;
  for (const KeptEvent& a : recording.events) {
    for (const KeptEvent& b : recording.events) {
      if (a.tid != b.tid || ((a.flags | b.flags) & kOverlapping) != 0) continue;
      if (a.start_ns < b.start_ns && b.start_ns < a.end_ns && a.end_ns < b.end_ns) ++crossings;
    }
  }
  return crossings;
}

std::size_t count_flagged(const Collected& recording, Flags flag) {
  return static_cast<std::size_t>(std::ranges::count_if(
      recording.events, [flag](const KeptEvent& event) { return (event.flags & flag) != 0; }));
}

// Holds every slot of the current ring that is free, each on a thread of its own.
class SlotHog {
 public:
  SlotHog() {
    for (bool got_one = true; got_one;) {
      std::atomic<int> outcome{0};
      threads_.emplace_back([this, &outcome] {
        outcome.store(current_writer() != nullptr ? 1 : -1);
        release_.wait();
      });
      while (outcome.load() == 0) std::this_thread::yield();
      got_one = outcome.load() > 0;
    }
  }
  SlotHog(const SlotHog&) = delete;
  SlotHog& operator=(const SlotHog&) = delete;
  ~SlotHog() {
    release_.count_down();
    for (std::thread& thread : threads_) thread.join();
  }

  std::size_t held() const { return threads_.size() - 1; }

 private:
  std::latch release_{1};
  std::vector<std::thread> threads_;
};

TEST_CASE("ranges: spans whose names differ in one byte, or only in length, keep their own") {
  const TestRing ring;
  std::vector<std::string> names;
  for (std::size_t size = 1; size <= 18; ++size) {
    names.emplace_back(size, 'a');
    for (std::size_t at = 0; at < size; ++at) names.emplace_back(size, 'a')[at] = 'b';
  }
  for (const std::string& name : names) {
    const OpenSpan outer = begin_span(name, {});
    end_span(begin_span(name, {}), {}, {});
    end_span(outer, {}, {});
  }
  const Collected recording = ring.read();
  REQUIRE(recording.events.size() == 2 * names.size());
  for (std::size_t i = 0; i < recording.events.size(); ++i) {
    CHECK(recording.events[i].name == names[i / 2]);
    CHECK(recording.events[i].category == Category::kSpan);
    CHECK(recording.events[i].section == Section::kOverview);
  }
  CHECK(count_crossings(recording) == 0);
}

TEST_CASE("ranges: an open span is in the recording once, before and after its end") {
  const TestRing ring;
  const OpenSpan span = begin_span("request", "args");
  const KeptEvent open = ring.read().only("request");
  CHECK(open.section == Section::kOpen);
  CHECK(open.flags == kUnfinished);
  CHECK(open.args == "args");
  end_span(span, {}, {});
  const KeptEvent ended = ring.read().only("request");
  CHECK(ended.flags == 0);
  CHECK(ended.args == "args");
  CHECK(ended.start_ns == open.start_ns);
}

TEST_CASE("ranges: an op keeps the arguments and the number that it began with") {
  const TestRing ring;
  Writer& writer = *current_writer();
  const auto run = [&](std::string_view name, std::string_view args, std::uint64_t number) {
    writer.end(writer.begin(Category::kOp, writer.intern(Category::kOp, name), 0, args, 0, number));
  };
  add_event(Category::kOp, "opens the chunk");
  run("with args", "shapes", 0);
  run("with a number", {}, 7);
  CHECK(ring.read().only("with args").args == "shapes");
  CHECK(ring.read().only("with a number").number == 7);
}

TEST_CASE("ranges: only the span that outlives its parent is flagged") {
  const TestRing ring;
  const OpenSpan outer = begin_span("outer", {});
  end_span(begin_span("nested", {}), {}, {});
  const OpenSpan survivor = begin_span("survivor", {});
  end_span(outer, {}, {});
  CHECK(ring.read().only("survivor").flags == (kOverlapping | kUnfinished));
  end_span(survivor, {}, {});
  const Collected recording = ring.read();
  CHECK(recording.only("outer").flags == 0);
  CHECK(recording.only("nested").flags == 0);
  CHECK(recording.only("survivor").flags == kOverlapping);
}

TEST_CASE("ranges: a span stays with the thread that began it, even one that has gone") {
  const TestRing ring;
  OpenSpan span;
  std::uint32_t tid = 0;
  on_another_thread([&] {
    pthread_setname_np(pthread_self(), "beginner");
    tid = this_thread_id();
    span = begin_span("handed over", {});
  });
  end_span(span, {}, {});
  const Collected recording = ring.read();
  CHECK(recording.only("handed over").tid == tid);
  CHECK(recording.info.threads.at(tid) == "beginner");
}

TEST_CASE("ranges: in any order of begins and ends, unflagged ranges nest strictly") {
  for (std::uint64_t seed = 0; seed < 30; ++seed) {
    CAPTURE(seed);
    const TestRing ring;
    Random random(seed);
    std::vector<OpenSpan> open;
    std::size_t begun = 0;
    for (int move = 1; move <= 200; ++move) {
      if (open.empty() || random.below(100) < 55) {
        open.push_back(begin_span("span", {}));
        ++begun;
      } else {
        const std::size_t which =
            random.below(3) != 0 ? open.size() - 1 : random.below(open.size());
        const auto end = [&] { end_span(open[which], "span", {}); };
        random.below(10) == 0 ? on_another_thread(end) : end();
        open.erase(open.begin() + static_cast<std::ptrdiff_t>(which));
      }
      if (move % 100 != 0) continue;
      const Collected recording = ring.read();
      CHECK(recording.events.size() == begun);
      CHECK(count_flagged(recording, kUnfinished) == open.size());
      CHECK(count_flagged(recording, kOverlapping) < begun);
      CHECK(count_crossings(recording) == 0);
    }
  }
}

TEST_CASE("ranges: spans beyond the open entries are counted, and recorded when they end") {
  const TestRing ring;
  const std::size_t entries = kOpenPerSlot + ring->view().geometry().shared_open_count;
  std::vector<OpenSpan> open(entries + 5);
  for (OpenSpan& span : open) span = begin_span("deep", {});
  CHECK(ring.read().count("deep") == entries);
  CHECK(ring.read().lost("hidden_while_open") == 5);
  for (; !open.empty(); open.pop_back()) end_span(open.back(), "deep", {});
  const Collected recording = ring.read();
  CHECK(recording.count("deep") == entries + 5);
  CHECK(count_flagged(recording, kUnfinished) == 0);
  CHECK(count_crossings(recording) == 0);
  CHECK(ring->view().header().shared_open_in_use.load() == 0);
}

TEST_CASE("ranges: an old span in a shared entry is found wherever the search for free ones is") {
  const TestRing ring;
  for (std::uint32_t i = 0; i < kOpenPerSlot; ++i) begin_span("own", {});
  begin_span("hung", {});
  for (std::uint32_t i = 0; i < 2 * ring->view().geometry().shared_open_count; ++i) {
    const OpenSpan old = begin_span("old", {});
    const Ticks time = now() + ms(1);
    const std::vector<Activity> open = read_open_ranges(ring->view(), time, time);
    REQUIRE(open.size() == kOpenPerSlot + 2);
    REQUIRE(open[kOpenPerSlot].name == "hung");
    end_span(old, "old", {});
  }
}

TEST_CASE("ranges: a span of an earlier ring leaves the next ring alone") {
  OpenSpan stale;
  {
    const TestRing first;
    stale = begin_span("stale", {});
  }
  const TestRing ring;
  REQUIRE(begin_span("fresh", {}).ref == stale.ref);
  end_span(stale, "stale", {});
  CHECK(ring.read().only("fresh").flags == kUnfinished);
  CHECK(ring.read().count("stale") == 0);
}

TEST_CASE("steps: optimizer steps count until the program marks its own") {
  const TestRing ring;
  Writer& writer = *current_writer();
  for (const bool from_optimizer : {true, true, false, true, true, false}) {
    writer.step(from_optimizer);
  }
  std::vector<std::uint64_t> numbers;
  for (const KeptEvent& step : ring.read().events) numbers.push_back(step.number);
  CHECK(numbers == std::vector<std::uint64_t>{2, 0, 1});  // the open one comes first
}

TEST_CASE("steps: the step that a thread leaves behind is unfinished, and tells no trigger") {
  const TestRing ring;
  ring->notices().set_threshold(0);
  on_another_thread(record_step);
  const KeptEvent step = ring.read().only("step");
  CHECK(step.section == Section::kOverview);
  CHECK((step.flags & kUnfinished) != 0);
  CHECK(ring->notices().take_all().empty());
}

TEST_CASE("slots: a thread that finds none loses counted events, until one is free") {
  const TestRing ring;
  OpenSpan span;
  on_another_thread([&] { span = begin_span("ended without a slot", {}); });
  {
    const SlotHog hog;
    CHECK(hog.held() == ring->view().geometry().slot_count);
    const std::uint64_t before = ring.read().lost("no_thread_slot");
    record_mark("lost", {});
    end_span(span, {}, {});
    CHECK(ring.read().lost("no_thread_slot") == before + 2);
    CHECK(ring.read().events.empty());
  }
  record_mark("kept", {});
  CHECK(ring.read().count("kept") == 1);
}

TEST_CASE("slots: short-lived threads share one slot and one chunk") {
  const TestRing ring;
  for (int i = 0; i < 100; ++i) on_another_thread([] { record_mark("brief", {}); });
  CHECK(ring.read().count("brief") == 100);
  CHECK(ring->view().header().slots_ever_used.load() == 1);
  CHECK(ring->view().header().lanes[index_of(Lane::kOverview)].cursor.load() == 1);
}

TEST_CASE("slots: an event from a thread's last destructor is kept, and its slot is freed") {
  const TestRing ring;
  pthread_key_t key{};
  REQUIRE(pthread_key_create(&key, [](void*) { record_mark("last words", {}); }) == 0);
  on_another_thread([&] {
    record_mark("first words", {});
    pthread_setspecific(key, &key);
  });
  pthread_key_delete(key);
  CHECK(ring.read().count("last words") == 1);
  CHECK(SlotHog().held() == ring->view().geometry().slot_count);
}

TEST_CASE("current ring: changing it under busy writers leaks neither rings nor slots") {
  constexpr std::uint32_t kThreads = 3;
  init_clock(/*allow_cycle_counter=*/true);
  const TempDir folder;
  RingConfig config;
  config.segment.bytes = kSmallestRing;
  config.segment.directory = folder.path();
  config.window = seconds(300);
  std::atomic<bool> over{false};
  std::vector<std::thread> threads;
  for (std::uint32_t i = 0; i < kThreads; ++i) {
    threads.emplace_back([&over] {
      while (!over.load()) record_mark("busy", {});
    });
  }
  for (int round = 0; round < 100; ++round) {
    const auto ring = std::make_shared<Ring>(config);
    set_current_ring(ring);
    std::this_thread::yield();
    CHECK(ring->view().header().slots_ever_used.load() <= kThreads);
  }
  over.store(true);
  for (std::thread& thread : threads) thread.join();
  set_current_ring(nullptr);
  CHECK(folder.files().empty());  // a ring's file goes with its last reference
}

TEST_CASE("notices: slow ranges are posted with their text, and overflow is counted") {
  const TestRing ring;
  ring->notices().set_threshold(ms(5));
  add_event(Category::kSpan, "fast", ms(4));
  for (int i = 0; i < 600; ++i) add_event(Category::kSpan, "slow", ms(6));
  const std::vector<Activity> notices = ring->notices().take_all();
  REQUIRE_FALSE(notices.empty());
  CHECK(notices[0].name == "slow");
  CHECK(notices.size() < 600);
  CHECK(notices.size() + ring.read().lost("notice_dropped") == 600);

  begin_span("outer", {}, Category::kAnnotation);
  add_event(Category::kOp, "began earlier", seconds(1000));
  ring->notices().set_threshold(0);
  add_event(Category::kOp, "inner");
  const std::vector<Activity> ops = ring->notices().take_all();
  REQUIRE(ops.size() == 2);
  for (const Activity& op : ops) CHECK(op.inside_torch == (op.name == "inner"));
}

}  // namespace
}  // namespace contprof::test
