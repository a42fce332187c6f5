// Two simulated hosts, with a network of uneven delays between them and the store.
#include "triggers/job/clock_bounds.h"

#include <algorithm>
#include <random>

#include "tests/support/support.h"

namespace contprof::test {
namespace {

class TwoHosts {
 public:
  TwoHosts(unsigned seed, std::int64_t longest_delay_ns)
      : random_(seed), delay_(1, longest_delay_ns) {}

  std::int64_t offset_ns = 0;
  ClockBounds bounds;

  // Time is kept on rank 0's clock.
  void poll() {
    const std::int64_t asked =
        bounds.aim(time_ - offset_ns + 3 * kBeatPeriodNs, random_()) + offset_ns;
    const std::int64_t served = asked + delay_(random_);
    while (next_lands_ <= served) {
      stored_ = next_;
      std::shift_right(next_.earlier.begin(), next_.earlier.end(), 1);
      next_.earlier[0] = {sent_before_, next_lands_ + delay_(random_)};
      sent_before_ = std::exchange(next_.sent_ns, next_.sent_ns + kBeatPeriodNs);
      next_lands_ = next_.sent_ns + delay_(random_);
    }
    time_ = served + delay_(random_);
    bounds.add(asked - offset_ns, time_ - offset_ns, stored_);
  }

 private:
  std::mt19937_64 random_;
  std::uniform_int_distribution<std::int64_t> delay_;
  std::int64_t time_ = 4'000'000'000 * kBeatPeriodNs;
  Beat next_{time_};
  Beat stored_;
  std::int64_t sent_before_ = 0;
  std::int64_t next_lands_ = time_;
};

TEST_CASE("clock bounds: the truth is always within the error, which shrinks to the delays") {
  for (unsigned seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    const std::int64_t delay_ns = seed % 2 == 0 ? 200'000 : 20'000'000;
    TwoHosts hosts(seed, delay_ns);
    hosts.offset_ns = (static_cast<std::int64_t>(seed) - 100) * 12'345'678'901;
    ClockOffset estimate{0, -1};
    for (int polls = 0; polls < 60; ++polls, hosts.offset_ns += 50'000) {
      hosts.poll();
      if (polls < 2) continue;
      estimate = hosts.bounds.estimate().value_or(ClockOffset{0, -1});
      REQUIRE(std::abs(estimate.offset_ns - hosts.offset_ns) <= estimate.error_ns);
    }
    CHECK(estimate.error_ns < 2 * delay_ns + 1'000'000);
  }
}

TEST_CASE("clock bounds: one clock gives exactly no offset, and a step is followed") {
  TwoHosts hosts(1, 200'000);
  for (const std::int64_t offset_ns : {0L, 3'600'000'000'000L, -7'000'000'000L}) {
    hosts.offset_ns = offset_ns;
    for (int polls = 0; polls < 40; ++polls) hosts.poll();
    const ClockOffset estimate = hosts.bounds.estimate().value_or(ClockOffset{-1, -1});
    CHECK(std::abs(estimate.offset_ns - offset_ns) <= (offset_ns == 0 ? 0 : estimate.error_ns));
    CHECK(estimate.error_ns < 5'000'000);
  }
}

}  // namespace
}  // namespace contprof::test
