// How much a job's hosts ask of its store.
#include "triggers/job/store_poller.h"

#include <set>

#include "tests/support/support.h"

namespace contprof::test {
namespace {

// With no address to try, each poll fails at once.
JobStore absent_store(std::uint32_t world_size) {
  JobStore store;
  store.placing.rank = 8;
  store.placing.world_size = world_size;
  return store;
}

TEST_CASE("store poller: all hosts together poll no more often in a large job than in a small") {
  for (const std::uint32_t world_size : {16U, 2'000U, 10'000U, 100'000U}) {
    CAPTURE(world_size);
    StorePoller poller(absent_store(world_size), 0, [] { return true; });
    for (std::uint32_t rank = 9; rank < 16; ++rank) poller.take({rank, 0, {}});
    const Ticks period = poller.news().period;
    CHECK(period >= kTicksPerSecond);
    CHECK(world_size / 8 * kTicksPerSecond / period <= 250);
    CHECK((world_size > 2'000 || period == kTicksPerSecond));
  }
}

TEST_CASE("store poller: retries slow down to minutes, apart, and no incident hurries them") {
  constexpr Ticks kMinute = 60 * kTicksPerSecond;
  std::set<Ticks> waits_s;
  for (int host = 0; host < 50; ++host) {
    StorePoller poller(absent_store(16), 0, [] { return true; });
    for (int failures = 0; failures < 12; ++failures) poller.poll();
    poller.take({9, 1, {.number = 1}});
    const Ticks wait = poller.due() - now();
    CHECK(poller.news().is_silent == 1);
    CHECK(wait > 2 * kMinute);
    CHECK(wait < 8 * kMinute);
    waits_s.insert(wait / kTicksPerSecond);
  }
  CHECK(waits_s.size() > 25);
}

}  // namespace
}  // namespace contprof::test
