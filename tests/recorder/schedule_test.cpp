// When the sampler wakes, what its rounds stand for, and which open work is late.
#include "recorder/sources/python/schedule.h"

#include "base/wake_ups.h"
#include "recorder/ring/span.h"
#include "tests/support/support.h"

namespace contprof::test {
namespace schedule_tests {

constexpr Ticks kPeriod = ms(10);

// A sampler at made-up times. Its program is a function from the time to the signs.
struct Sampler {
  using Program = std::function<SampleSchedule::Signs(Ticks time)>;

  explicit Sampler(Ticks start = seconds(1000)) : time(start), schedule(kPeriod, start) {}

  void run_for(Ticks length, const Program& program, double cpu_share = 1) {
    rounds.clear();
    wakes = 0;
    for (const Ticks end = time + length; time < end; ++wakes) {
      time = schedule.next_wake(time) + ms(0.1);
      if (program) schedule.observe(time, program(time));
      if (!schedule.is_due(time)) continue;
      const Round& round = rounds.emplace_back(schedule.take_round(time));
      schedule.plan(time, least_stride,
                    std::llround(cpu_share * static_cast<double>(round.period)));
    }
  }

  Ticks time;
  SampleSchedule schedule;
  std::uint32_t least_stride = 1;
  std::vector<Round> rounds;
  int wakes = 0;
};

SampleSchedule::Signs no_spans(Ticks /*time*/) { return {}; }
SampleSchedule::Signs short_spans(Ticks /*time*/) { return {.open = {.has_short = true}}; }

TEST_CASE("schedule: the rate follows the kind of healthy work") {
  struct Case {
    Sampler::Program program;
    double cpu_share;
    double rounds;  // a second, like the next
    double wakes;
  };
  const auto long_spans = [](Ticks time) {
    return SampleSchedule::Signs{.open = {.long_since = time - ms(40)}};
  };
  const auto helper = [](Ticks) { return SampleSchedule::Signs{.is_helper = true}; };
  const auto strict_rule = [](Ticks) { return SampleSchedule::Signs{.rule_limit = ms(80)}; };
  for (const Case& one :
       {Case{nullptr, 0, 100, 100}, Case{no_spans, 0, 4.6, 4.6}, Case{no_spans, 1, 9.3, 9.3},
        Case{helper, 1, 4.6, 4.6}, Case{short_spans, 1, 9.3, 37}, Case{long_spans, 1, 18.5, 18.5},
        Case{strict_rule, 1, 50, 50}}) {
    Sampler sampler;
    sampler.run_for(seconds(2), one.program, one.cpu_share);
    CHECK(sampler.rounds.size() >= 199);
    sampler.run_for(seconds(100), one.program, one.cpu_share);
    CHECK(static_cast<double>(sampler.rounds.size()) / 100 ==
          doctest::Approx(one.rounds).epsilon(0.05));
    CHECK(sampler.wakes / 100.0 == doctest::Approx(one.wakes).epsilon(0.05));
  }
}

TEST_CASE("schedule: a stall has its own rounds, and the weights add up to the time") {
  Random random(22);
  for (int trial = 0; trial < 300; ++trial) {
    Sampler sampler(seconds(1000) + static_cast<Ticks>(random.below(seconds(1))));
    sampler.run_for(seconds(3), short_spans);
    const Ticks from = sampler.rounds.back().time;
    const Ticks begin = sampler.time + ms(200) + static_cast<Ticks>(random.below(ms(500)));
    const Ticks end = begin + ms(60);
    sampler.run_for(seconds(2), [&](Ticks time) {
      const bool is_late = time > begin + ms(11) && time < end;
      return is_late ? SampleSchedule::Signs{.open = {.late_since = begin}} : short_spans(time);
    });
    Ticks periods = 0;
    Ticks inside = 0;
    int rounds_inside = 0;
    for (const Round& round : sampler.rounds) {
      periods += round.held_periods + round.weight;
      CHECK(round.missed == 0);
      CHECK_FALSE(round.is_long_after(round.held_until));
      if (round.time < begin || round.time >= end) continue;
      ++rounds_inside;
      inside += round.time - std::max(round.held_until, begin);
      if (round.time > begin + ms(11)) CHECK(round.held_until > begin - kPeriod);
    }
    CHECK(rounds_inside >= 3);
    CHECK(inside > ms(49));
    CHECK(std::abs(periods * kPeriod - (sampler.rounds.back().time - from)) <= 2 * kPeriod);
  }
}

TEST_CASE("schedule: a boost is in force at once, and a budget bounds it") {
  Sampler sampler;
  sampler.run_for(seconds(4), no_spans, 0);
  const auto boosted = [since = sampler.time](Ticks) {
    return SampleSchedule::Signs{.boost = {since, kNever}};
  };
  sampler.schedule.observe(sampler.time + ms(5), boosted(0));
  CHECK(sampler.schedule.is_due(sampler.time + ms(5)));
  sampler.least_stride = 4;
  sampler.run_for(seconds(4), boosted);
  CHECK(static_cast<double>(sampler.rounds.size()) == doctest::Approx(100).epsilon(0.03));
}

TEST_CASE("schedule: a flush stands for one period, and a stop leaves a hole of what is proven") {
  Sampler sampler;
  sampler.run_for(seconds(4), no_spans, 0);
  const Round flush = sampler.schedule.take_round(sampler.time + ms(150));
  CHECK(flush.weight == 1);
  CHECK(flush.held_until == flush.time - kPeriod);
  const Ticks wake = sampler.schedule.next_wake(flush.time);
  const Round late = sampler.schedule.take_round(wake + seconds(1));
  CHECK(late.weight == 1);
  CHECK(late.missed == 100);
  CHECK(late.held_until == wake - kPeriod);
  CHECK(late.is_long_after(late.held_until));
}

TEST_CASE("wake-ups: none comes later than its period, and the longer ones coincide") {
  Random random(5);
  for (int trial = 0; trial < 1000; ++trial) {
    const auto time = static_cast<Ticks>(random.below(seconds(1e6)));
    const Ticks period = 1 + static_cast<Ticks>(random.below(seconds(2)));
    const Ticks next = next_wake_up(time, period);
    CHECK(next > time);
    CHECK(next <= time + period);
    if (period >= ms(216)) CHECK(next == next_wake_up(next - 1, ms(108)));
  }
}

// Each check pretends that the span has been open for that long.
struct OpenSpans {
  OpenWork check(std::string_view name, Ticks age) {
    const OpenSpan span = begin_span(name, {});
    const OpenWork found = late.check(ring->open()[span.ref.index].start.load() + age);
    end_span(span, name, {});
    return found;
  }

  TestRing ring;
  LateWork late{ring->view()};
};

TEST_CASE_FIXTURE(OpenSpans, "late work: each name has its own usual age, and a new one is late") {
  CHECK(check("step", ms(400)).late_since != 0);
  for (int i = 0; i < 100; ++i) {
    check("request", i % 20 == 19 ? ms(60) : ms(1 + i % 5));
    check("step", ms(380 + i % 20));
  }
  CHECK(check("request", ms(5)).has_short);
  CHECK(check("request", ms(15)).late_since != 0);
  const OpenWork on_time = check("step", ms(450));
  CHECK(on_time.late_since == 0);
  CHECK(on_time.long_since != 0);
  CHECK(check("step", ms(550)).late_since != 0);
  const OpenWork forgotten = check("step", seconds(11));
  CHECK(forgotten.late_since + forgotten.long_since == 0);
}

TEST_CASE_FIXTURE(OpenSpans,
                  "late work: names that never repeat share a usual age, and displace none") {
  for (int i = 0; i < 20; ++i) check("step", ms(400));
  for (int i = 0; i < 600; ++i) check("request " + std::to_string(i), ms(100));
  CHECK(check("request 600", ms(110)).late_since == 0);
  CHECK(check("request 601", ms(150)).late_since != 0);
  CHECK(check("step", ms(450)).late_since == 0);
}

TEST_CASE_FIXTURE(OpenSpans, "late work: a new task's span is seen among thousands of old ones") {
  std::vector<OpenSpan> idle;
  const std::uint32_t count = ring->view().geometry().shared_open_count / 2;
  for (std::uint32_t i = 0; i < count + kOpenPerSlot; ++i) {
    idle.push_back(begin_span("connection", {}));
    backdate_span(idle.back(), seconds(60));
  }
  CHECK(late.check(now()).late_since == 0);
  CHECK(check("request", ms(20)).late_since != 0);
}

}  // namespace schedule_tests
}  // namespace contprof::test
