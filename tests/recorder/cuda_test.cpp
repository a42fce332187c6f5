// The parts of the CUDA source that need no CUPTI.
#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <set>

#include "recorder/sources/cuda/activity_decoder.h"
#include "recorder/sources/cuda/clock_map.h"
#include "recorder/sources/cuda/fault_detector.h"

namespace contprof::cuda {
namespace {

struct OtherClock {
  std::uint64_t origin;
  double units_per_tick;

  std::uint64_t at(Ticks time) const {
    return origin + std::llround(static_cast<double>(time) * units_per_tick);
  }
  ClockMap::Reading read(Ticks time, std::mt19937& random) const {
    std::uniform_int_distribution<Ticks> delay(0, 4);
    return {time - delay(random), at(time), time + delay(random)};
  }
};

constexpr std::uint64_t kWallNs = 1'790'000'000'000'000'000;

TEST_CASE("CUPTI's times are mapped to within a microsecond, whatever its clock") {
  for (unsigned seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    // The wall clock, the same while NTP slews it, cycles, and a slow counter.
    const OtherClock clock{kWallNs + random(), std::array{16.0, 16.008, 46.3, 0.8}[seed % 4]};
    ClockMap map;
    Ticks time = kTicksPerSecond;
    map.add(clock.read(time, random));
    map.add(clock.read(time += ticks_from_ms(1), random));
    for (int round = 0; round < 1500; ++round) {
      const Ticks pause = 1 + static_cast<Ticks>(random() % ticks_from_ms(seed % 3 == 0 ? 2 : 500));
      map.add(clock.read(time += pause, random));
      const Ticks when = time - static_cast<Ticks>(random() % pause);
      REQUIRE(std::abs(map.to_ticks(clock.at(when)) - when) < ticks_from_ms(0.001));
    }
  }
}

TEST_CASE("setting the wall clock stretches no later work") {
  for (const std::int64_t step_ns :
       {-3'600'000'000'000, -5'000'000L, 5'000'000L, 3'600'000'000'000}) {
    CAPTURE(step_ns);
    std::mt19937 random(1);  // NOLINT(cert-msc51-cpp)
    OtherClock clock{kWallNs, 16};
    ClockMap map;
    Ticks time = 0;
    for (int round = 0; round < 20; ++round) {
      if (round == 10) clock.origin += step_ns;
      map.add(clock.read(time += ticks_from_ms(500), random));
      const Ticks when = time - ticks_from_ms(100);
      if (round > 0) CHECK(std::abs(map.to_ticks(clock.at(when)) - when) < ticks_from_ms(0.001));
    }
  }
}

TEST_CASE("correlation ids stay apart across sessions, whether or not CUPTI's restart") {
  for (unsigned seed = 0; seed < 50; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    CorrelationIds ids;
    std::set<std::uint32_t> seen;
    auto next = static_cast<std::uint32_t>(seed % 2 == 0 ? 1 : 0xffff'ff00);
    for (int session = 0; session < 20; ++session) {
      ids.begin_session();
      std::vector<std::uint32_t> theirs(100);
      for (std::uint32_t& id : theirs) id = next += 1 + random() % 16;
      std::ranges::shuffle(theirs, random);
      for (const std::uint32_t id : theirs) {
        const std::uint32_t ours = ids.shifted(id);
        REQUIRE(seen.insert(ours).second);
        REQUIRE(ids.shifted(id) == ours);
        if (session == 0) REQUIRE(ours == id);
      }
      next = random() % 2 == 0 ? 0 : next + random() % 100'000'000;
    }
  }
}

TEST_CASE("a burst of launches to a hung GPU is no fault of CUPTI's") {
  FaultDetector detector;
  CHECK(detector.update({.graph_launches = 1000}) == 0);
  for (int round = 0; round < 100; ++round) CHECK(detector.update({}) == 0);
  CHECK(detector.fault().empty());
}

TEST_CASE("launches that keep coming without work are counted, until work comes again") {
  FaultDetector detector;
  std::uint64_t lost = 0;
  for (int round = 0; round < 20; ++round) lost += detector.update({.graph_launches = 4});
  CHECK(lost == 80);
  CHECK_FALSE(detector.fault().empty());
  CHECK(detector.update({.timed_work = 1, .graph_launches = 1, .graph_work = 1}) == 0);
  CHECK(detector.fault().empty());
}

}  // namespace
}  // namespace contprof::cuda
