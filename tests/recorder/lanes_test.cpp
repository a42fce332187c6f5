// What the two lanes keep under pressure, and what a snapshot says about the rest.
#include "dump/ring_source.h"
#include "recorder/ring/span.h"
#include "tests/support/support.h"

namespace contprof::test {
namespace {

// Returns how many ops it took. Their names are long, so that it takes few.
std::uint64_t flood_detail(const TestRing& ring, double laps) {
  const std::string name(100, 'x');
  std::uint64_t count = 0;
  for (const double goal = ring.laps(Lane::kDetail) + laps; ring.laps(Lane::kDetail) < goal;) {
    const Ticks time = now();
    current_writer()->add(
        {.category = Category::kOp, .start = time, .end = time, .name = {0, name}});
    ++count;
  }
  return count;
}

TEST_CASE("geometry: at every size the parts fit, and idle threads pin at most a quarter") {
  Random random(1);
  for (int round = 0; round < 2000; ++round) {
    const std::uint64_t extra = round == 0 ? 0 : random.any_size() % (kLargestRing - kSmallestRing);
    const Geometry geometry = Geometry::for_size(kSmallestRing + extra);
    CAPTURE(geometry.total_bytes);
    for (const Geometry::LaneArea& lane : geometry.lanes) {
      REQUIRE(lane.chunks_at + lane.bytes() <= geometry.total_bytes);
      REQUIRE(geometry.slot_count <= lane.chunk_count / 4);
    }
    REQUIRE(geometry.first_shared_open() + geometry.shared_open_count <= kMaxOpenEntries);
  }
}

TEST_CASE("lanes: spans and long ops go to the overview, short ops to the detail") {
  const TestRing ring;
  add_event(Category::kSpan, "span");
  add_event(Category::kOp, "long", ms(2));
  add_event(Category::kOp, "short", ms(0.5));
  const Collected recording = ring.read();
  CHECK(recording.only("span").section == Section::kOverview);
  CHECK(recording.only("long").section == Section::kOverview);
  CHECK(recording.only("short").section == Section::kDetail);
}

TEST_CASE("lanes: a flood of ops is counted exactly, and spares the overview and open spans") {
  const TestRing ring;
  add_event(Category::kSpan, "first");
  begin_span("hanging", {});
  const std::uint64_t ops = flood_detail(ring, 3);
  const Collected recording = ring.read();
  CHECK(recording.count("first") == 1);
  CHECK(recording.count("hanging") == 1);
  CHECK(recording.lost("detail_overwritten") > ops / 2);
  CHECK(recording.events.size() + recording.lost() == ops + 2);
  const CoverageInfo& coverage = recording.info.coverage;
  CHECK(coverage.held_s.at("detail") < coverage.held_s.at("overview"));
  CHECK(coverage.buffer_for_window > kSmallestRing);
}

TEST_CASE("lanes: a quiet thread's newest events survive, wherever the cursor is") {
  for (const double laps : {1.1, 1.5, 1.95}) {
    CAPTURE(laps);
    const TestRing ring;
    add_event(Category::kOp, "quiet");
    on_another_thread([&] { flood_detail(ring, laps); });
    CHECK(ring.read().count("quiet") == 1);
    add_event(Category::kOp, "newest");
    flood_detail(ring, 0.02);  // seals the chunk
    on_another_thread([&] { flood_detail(ring, 0.6); });
    CHECK(ring.read().count("newest") == 1);
  }
}

TEST_CASE("governor: a flood of long ops raises the threshold") {
  const TestRing ring(seconds(3600));
  add_event(Category::kSpan, "first");
  while (ring.laps(Lane::kDetail) + ring.laps(Lane::kOverview) < 1.5) {
    add_event(Category::kOp, "matmul", ms(3));
  }
  add_event(Category::kOp, "stall", ms(500));
  const Collected recording = ring.read();
  CHECK(recording.info.coverage.threshold_raises == 2);
  CHECK(recording.info.coverage.overview_threshold_ms == doctest::Approx(4));
  CHECK(recording.count("first") == 1);
  CHECK(recording.only("stall").section == Section::kOverview);
  CHECK(recording.lost("overview_overwritten") == 0);
}

TEST_CASE("governor: a busy name moves to the detail, but not its slow spans nor rare names") {
  const TestRing ring(seconds(3600));
  add_event(Category::kSpan, "first");
  constexpr std::size_t kRare = 150;
  for (std::size_t i = 0; i < kRare * 1000; ++i) {
    add_event(Category::kSpan, i % 1000 == 0 ? "rare" : "busy");
  }
  add_event(Category::kSpan, "busy", ms(50), /*number=*/7);
  const Collected recording = ring.read();
  CHECK(recording.info.coverage.names_moved_to_detail == 1);
  CHECK(recording.lost("detail_overwritten") > 0);
  CHECK(recording.lost("overview_overwritten") == 0);
  CHECK(recording.count("first") == 1);
  CHECK(recording.count("rare") == kRare);
  int slow_in_overview = 0;
  for (const KeptEvent& event : recording.events) {
    if (event.number == 7 && event.section == Section::kOverview) ++slow_in_overview;
  }
  CHECK(slow_in_overview == 1);
}

TEST_CASE("governor: a flood of ever-new names spares the first span") {
  const TestRing ring(seconds(3600));
  add_event(Category::kSpan, "first");
  for (int i = 0; i < 40'000; ++i) add_event(Category::kSpan, "request " + std::to_string(i));
  const Collected recording = ring.read();
  CHECK(recording.count("first") == 1);
  CHECK(recording.count("request 39999") == 1);
  CHECK(recording.lost("overview_overwritten") == 0);
}

TEST_CASE("governor: its measures are undone once the flood is over") {
  const TestRing ring(seconds(2));
  Governor& governor = ring->governor();
  const Record brief{.name = ring->names(Vocabulary::kLabels).intern("busy")};
  REQUIRE(eventually([&] {
    for (int i = 0; i < 2000; ++i) add_event(Category::kSpan, "busy", ms(1.5));
    return governor.threshold() > Governor::kBaseThreshold;
  }));
  CHECK(governor.lane_for(brief) == Lane::kDetail);
  CHECK(eventually([&] {
    ring->maintain();
    return governor.threshold() == Governor::kBaseThreshold;
  }));
  CHECK(governor.lane_for(brief) == Lane::kOverview);
}

TEST_CASE("snapshot: the window counts back from the trouble, and older events are counted") {
  const TestRing ring(seconds(10));
  const Ticks zero = now();
  const auto add = [&](std::string_view name, double start_s, double end_s) {
    current_writer()->add(
        {.start = zero + seconds(start_s), .end = zero + seconds(end_s), .name = {0, name}});
  };
  for (int i = 0; i < 1000; ++i) add("too old", 1, 2);  // both whole chunks and part of one
  add("reaches in", 3, 41);
  add("inside", 45, 46);
  add("reaches out", 90, 110);
  add("too new", 101, 102);

  RingSource source(ring->view(), zero + seconds(50), zero + seconds(100));
  const Collected recording = collect(source);
  CHECK(recording.events.size() == 3);
  CHECK(recording.only("reaches in").flags == 0);
  CHECK(recording.only("reaches out").flags == kUnfinished);
  CHECK(recording.only("reaches out").end_ns == recording.info.end_ns);
  CHECK(recording.info.coverage.before_window == 1000);
  CHECK(recording.info.coverage.held_s.at("overview") == doctest::Approx(60));
  CHECK(recording.lost() == 0);
}

TEST_CASE("snapshot: a young ring claims no more than its age") {
  init_clock(/*allow_cycle_counter=*/true);
  const Ticks before = now();
  const TestRing ring(seconds(3600));
  const double held_s = ring.read().info.coverage.held_s.at("detail");
  CHECK(held_s <= to_seconds(now() - before));
}

TEST_CASE("snapshot: what is overwritten before it is read is counted, and no longer held") {
  const TestRing ring;
  const std::uint64_t ops = flood_detail(ring, 0.5);
  RingSource source(ring->view(), now(), now());
  flood_detail(ring, 2);
  const Collected recording = collect(source);
  CHECK(recording.events.empty());
  CHECK(recording.lost("overwritten_during_dump") == ops);
  CHECK(recording.info.coverage.held_s.at("detail") == 0);
}

TEST_CASE("clock: a reader corrects the rate, but not for a suspended machine") {
  constexpr std::int64_t kSecondNs = 1'000'000'000;
  const auto measured = [](std::int64_t real_ns) {
    const WallClock clock({}, {seconds(100), real_ns, 5000 * kSecondNs}, /*cycle_counter=*/true);
    CHECK(clock.ns(seconds(100)) == 5000 * kSecondNs);
    return clock.ns(seconds(100)) - clock.ns(0);
  };
  CHECK(std::abs(measured(100 * kSecondNs + 1'000'000) - (100 * kSecondNs + 1'000'000)) <= kTickNs);
  CHECK(measured(200 * kSecondNs) == 100 * kSecondNs);
}

}  // namespace
}  // namespace contprof::test
