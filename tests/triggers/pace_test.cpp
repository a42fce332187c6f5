#include <doctest/doctest.h>
#include <fmt/core.h>

#include <cmath>
#include <random>

#include "triggers/rules/routines.h"
#include "triggers/rules/slowdown_watch.h"

namespace contprof {
namespace {
namespace paced {

using Random = std::mt19937_64;

struct Step {
  double ms = 0;
  std::int64_t tokens = 0;
};
using Model = std::function<Step(int number, Random& random)>;

double noise(Random& random, double sigma) {
  return std::lognormal_distribution(0.0, sigma)(random);
}

Step of_varied_length(Random& random) {
  const std::int64_t tokens = std::uniform_int_distribution(64, 512)(random);
  return {(20 + 0.3 * static_cast<double>(tokens)) * noise(random, 0.03), tokens};
}

const std::map<std::string, Model>& healthy_models() {
  static const std::map<std::string, Model> models{
      {"steady", [](int, Random& r) { return Step{100 * noise(r, 0.03)}; }},
      {"noisy", [](int, Random& r) { return Step{100 * noise(r, 0.3)}; }},
      {"exponential", [](int, Random& r) { return Step{std::exponential_distribution(0.01)(r)}; }},
      {"rare hiccups",
       [](int, Random& r) { return Step{(r() % 100 == 0 ? 600 : 100) * noise(r, 0.05)}; }},
      {"common hiccups",
       [](int, Random& r) { return Step{(r() % 25 == 0 ? 600 : 100) * noise(r, 0.05)}; }},
      {"pauses",
       [](int n, Random& r) { return Step{(n % 50 == 49 ? 3000 : 100) * noise(r, 0.05)}; }},
      {"accumulation",
       [](int n, Random& r) { return Step{(n % 7 == 0 ? 180 : 100) * noise(r, 0.05)}; }},
      {"warm-up",
       [](int n, Random& r) { return Step{(100 + 200 * std::exp(-n / 60.0)) * noise(r, 0.05)}; }},
      {"known lengths", [](int, Random& r) { return of_varied_length(r); }},
      {"unknown lengths", [](int, Random& r) { return Step{of_varied_length(r).ms}; }},
      {"the longest of four ranks",
       [](int, Random& r) {
         Step own = of_varied_length(r);
         for (int rank = 1; rank < 4; ++rank) own.ms = std::max(own.ms, of_varied_length(r).ms);
         return own;
       }},
      {"growing batches",
       [](int n, Random& r) {
         const std::int64_t tokens = 64 + 32 * std::min(n / 300, 60);
         return Step{(40 + 0.5 * static_cast<double>(tokens)) * noise(r, 0.05), tokens};
       }},
  };
  return models;
}

struct Alarm {
  int step = 0;
  std::string reason;
};

std::vector<Alarm> alarms_in(const Model& model, int steps, int seed) {
  SlowdownWatch watch;
  watch.set_rule(1, std::make_shared<SlowerPaceRule>(10, 60 * kTicksPerSecond, ""));
  const SlowdownWatch::Describe describe = [](const TimedRange&) {
    Activity like;
    like.category = Category::kStep;
    return like;
  };
  Random random(seed);
  std::vector<Alarm> alarms;
  Ticks time = 0;
  for (int number = 0; number < steps; ++number) {
    const Step step = model(number, random);
    ArgsBuilder args;
    const Ticks start = std::exchange(time, time + ticks_from_ms(step.ms));
    const TimedRange range{start, time, static_cast<std::uint64_t>(number),
                           pace::size_of(args.add("tokens", step.tokens).bytes())};
    if (auto reason = watch.observe({&range, 1}, describe, -kNever))
      alarms.push_back({number, *reason});
  }
  return alarms;
}

Model slowed(const std::string& name, const std::function<double(int)>& factor) {
  return [&healthy = healthy_models().at(name), factor](int number, Random& random) {
    Step step = healthy(number, random);
    step.ms *= factor(number);
    return step;
  };
}

int since_step(const Alarm& alarm) {
  return std::stoi(alarm.reason.substr(alarm.reason.rfind(' ')));
}

TEST_CASE("healthy series give no slowdown") {
  for (const auto& model : healthy_models()) {
    CAPTURE(model.first);
    CHECK(alarms_in(model.second, 6000, 1).empty());
  }
}

TEST_CASE("a shift of 15% is dumped once, within 100 steps, and dated") {
  for (const char* name : {"steady", "pauses", "known lengths"}) {
    for (int seed = 0; seed < 3; ++seed) {
      CAPTURE(std::string(name));
      const int from = 900 + 5 * seed;
      const auto alarms =
          alarms_in(slowed(name, [from](int n) { return n < from ? 1 : 1.15; }), 3000, seed);
      REQUIRE(alarms.size() == 1);
      CHECK(alarms[0].step - from <= 100);
      CHECK(std::abs(since_step(alarms[0]) - from) <= 24);
    }
  }
}

TEST_CASE("a slow drift does not drag the usual along") {
  const auto alarms = alarms_in(slowed("steady", [](int n) { return 1 + n * 1e-5; }), 30'000, 0);
  REQUIRE(alarms.size() == 1);
  CHECK(alarms[0].step == doctest::Approx(10'000).epsilon(0.25));
  CHECK(alarms[0].reason.find("drifted") != std::string::npos);
}

TEST_CASE("a noisy series takes longer to show a shift") {
  CHECK(alarms_in(slowed("noisy", [](int n) { return n < 4000 ? 1 : 1.2; }), 6000, 0).size() == 1);
}

TEST_CASE("a slowdown is dumped again once it has doubled, or has come back") {
  CHECK(alarms_in(slowed("steady", [](int n) { return n < 500    ? 1
                                                      : n < 2000 ? 1.2
                                                                 : 3; }), 4000, 0)
            .size() == 2);
  CHECK(alarms_in(slowed("steady", [](int n) { return n % 2000 / 300 == 3 ? 1.3 : 1; }), 4000, 0)
            .size() == 2);
}

TEST_CASE("a smaller batch is no excuse for a slower step") {
  const Model model = [](int n, Random& r) {
    return Step{(n < 500 ? 100 : 150) * noise(r, 0.03), n < 500 ? 256 : 64};
  };
  CHECK(alarms_in(model, 1000, 0).size() == 1);
}

// Its seeds differ from those that the rule was tuned with.
// Run it with: ./dev test-cpp --no-skip -tc='the rate of*'
TEST_CASE("the rate of false slowdowns, and the time to a true one" * doctest::skip()) {
  constexpr int kRuns = 200;
  constexpr int kSteps = 25'000;
  std::size_t all = 0;
  for (const auto& [name, model] : healthy_models()) {
    std::size_t alarms = 0;
    int in_time = 0;
    for (int seed = 5000; seed < 5000 + kRuns; ++seed) {
      alarms += alarms_in(model, kSteps, seed).size();
      const int from = 1000 + seed % 64;
      in_time +=
          alarms_in(slowed(name, [from](int n) { return n < from ? 1 : 1.15; }), from + 100, seed)
                  .empty()
              ? 0
              : 1;
    }
    fmt::print("{:26} {:3} false in {} steps; a shift of 15% caught within 100 steps in {} of {}\n",
               name, alarms, kRuns * kSteps, in_time, kRuns);
    all += alarms;
  }
  CHECK(all < healthy_models().size() * kRuns * kSteps / 1'000'000);
}

TEST_CASE("a step's size is the sum of its spans' sizes, of any magnitude") {
  for (const std::int64_t tokens : {1, 127, 128, 300, 70'000}) {
    pace::StepSizes sizes;
    ArgsBuilder span;
    span.add("max_tokens", std::int64_t{9})
        .add("tokens", tokens)
        .add("seq_len", std::string_view("x"));
    sizes.add_args(span.bytes());
    sizes.add_args(span.bytes());
    sizes.add("queue_size", 5);
    ArgsBuilder step;
    sizes.move_to(step);
    CHECK(step.bytes() == ArgsBuilder().add("tokens", 2 * tokens).bytes());
  }
}

struct Job {
  Pause pause;
  Routines routines{[this](std::uint32_t, Interval) { return pause; }};
  ExemptIntervals exempt;
  Ticks time = 0;

  Activity step(double seconds) {
    Activity range;
    range.category = Category::kStep;
    range.name = "step";
    range.start = range.advanced = time;
    range.end = time += ticks_from_seconds(seconds);
    range.baseline = {ticks_from_ms(100), ticks_from_ms(150), 50};
    return range;
  }
  bool is_dumped(const Rule& rule, double seconds, std::size_t line) {
    pause.shares = {{line, 1}};
    std::vector ended{step(seconds)};
    routines.note_ended({time, true, true}, exempt, ended);
    return ended[0].end - ended[0].start > rule.limit_for(ended[0]);
  }
  double stall_limit_after(double quiet_seconds) {
    std::vector open{step(quiet_seconds)};
    open[0].flags = kUnfinished;
    routines.note_open({time, true, true}, exempt, open);
    return to_seconds(open[0].quiet_limit);
  }
};

TEST_CASE("a pause at one line is routine after its second time, until it is much worse") {
  Job job;
  const UnusualRangeRule rule(5, 0, 0, "");
  CHECK(job.is_dumped(rule, 2, 1));
  CHECK(job.is_dumped(rule, 2, 1));
  CHECK_FALSE(job.is_dumped(rule, 3, 1));
  CHECK(job.is_dumped(rule, 2, 7));
  CHECK(job.is_dumped(rule, 10, 1));
}

TEST_CASE("auto expects a first evaluation, and a wait for another rank") {
  Job job;
  const AutoOutlierRule rule(0, 0, "");
  job.pause.routine_share = 0.9;
  CHECK_FALSE(job.is_dumped(rule, 2, 1));
  CHECK_FALSE(job.is_dumped(rule, 2, 1));
  CHECK(job.is_dumped(rule, 9, 1));
  job.pause = {};
  CHECK(job.is_dumped(rule, 2, 2));
  CHECK_FALSE(job.is_dumped(rule, 0.55, 3));
  job.pause.waited = 2 * kTicksPerSecond;
  CHECK_FALSE(job.is_dumped(rule, 2.1, 4));
}

TEST_CASE("the learnt stall limit follows the longest quiet that ended") {
  Job job;
  CHECK(job.stall_limit_after(8) == 10);
  CHECK(job.stall_limit_after(2) == 10);  // which shows that the one before has ended
  CHECK(job.stall_limit_after(2) == 24);
  job.pause = {.shares = {}, .routine_share = 1, .working_share = 1};
  CHECK(job.stall_limit_after(9.5) == 60);
  job.pause = {};
  job.stall_limit_after(7200);
  job.stall_limit_after(2);
  CHECK(job.stall_limit_after(2) < 100);
}

}  // namespace paced
}  // namespace
}  // namespace contprof
