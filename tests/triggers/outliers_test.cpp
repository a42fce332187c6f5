// False alarms and misses of the outlier rule, on made-up durations.
#include <cmath>
#include <numbers>

#include "recorder/ring/duration_history.h"
#include "tests/support/support.h"
#include "triggers/rules/builtin_rules.h"

namespace contprof::test {
namespace {

class OutlierJudge {
 public:
  bool fires(double duration_ms, const std::string& name = "work", double at_s = 1) {
    Activity range;
    range.baseline = history_->add(Category::kSpan, name, ms(duration_ms), seconds(at_s));
    return ms(duration_ms) > rule_.limit_for(range);
  }

 private:
  std::unique_ptr<DurationHistory> history_ = std::make_unique<DurationHistory>();
  UnusualRangeRule rule_{5, 0, 0, ""};
};

double unit_uniform(Random& random) {
  return (static_cast<double>(random.below(1 << 30)) + 1) / (1 << 30);
}

double log_normal(Random& random, double median, double sigma) {
  const double radius = std::sqrt(-2 * std::log(unit_uniform(random)));
  return median * std::exp(sigma * radius * std::cos(2 * std::numbers::pi * unit_uniform(random)));
}

TEST_CASE("outliers: natural spread hardly ever fires") {
  struct Shape {
    std::string name;
    int most_alarms;  // in 20 runs of 1,000
    double (*draw)(Random&);
  };
  const std::vector<Shape> shapes{
      {"steady", 0, [](Random& r) { return log_normal(r, 100, 0.2); }},
      {"microseconds", 0, [](Random& r) { return std::min(log_normal(r, 0.01, 2), 25.0); }},
      {"exponential", 0, [](Random& r) { return -100 * std::log(unit_uniform(r)); }},
      {"log-normal", 2, [](Random& r) { return log_normal(r, 100, 1); }},
      {"heavy tail", 20, [](Random& r) { return log_normal(r, 100, 2); }},
      {"two modes", 2, [](Random& r) { return log_normal(r, r.below(3) == 0 ? 900 : 20, 0.1); }},
      // Its first showings are outliers, for all that anyone can tell.
      {"a rare mode", 40,
       [](Random& r) { return log_normal(r, r.below(20) == 0 ? 900 : 20, 0.1); }},
  };
  for (const Shape& shape : shapes) {
    int alarms = 0;
    for (std::uint64_t seed = 0; seed < 20; ++seed) {
      Random random(seed);
      OutlierJudge judge;
      for (int i = 0; i < 1000; ++i) alarms += judge.fires(shape.draw(random)) ? 1 : 0;
    }
    CAPTURE(shape.name);
    CHECK(alarms <= shape.most_alarms);
  }
}

TEST_CASE("outliers: after warm-up a freak fires, and a lasting change fires once") {
  for (std::uint64_t seed = 0; seed < 30; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    OutlierJudge judge;
    const double usual = log_normal(random, 100, 0.7) + 5;
    const auto alarms = [&](std::uint64_t count, double factor) {
      int fired = 0;
      while (count-- > 0) fired += judge.fires(log_normal(random, usual * factor, 0.1)) ? 1 : 0;
      return fired;
    };
    REQUIRE(alarms(2, 100) + alarms(20 + random.below(300), 1) == 0);
    REQUIRE(alarms(1, 8) == 1);
    REQUIRE(alarms(200, 1) + alarms(1, 3) + alarms(200, 1) == 0);
    REQUIRE(alarms(300, 10) == 1);
    REQUIRE(alarms(1, 80) == 1);
  }
}

TEST_CASE("outliers: a flood of names displaces no history, and unused ones make room") {
  OutlierJudge judge;
  const auto learns = [&](const std::string& name, double at_s) {
    for (int i = 0; i < 30; ++i) judge.fires(10, name, at_s);
    return judge.fires(500, name, at_s);
  };
  for (int i = 0; i < 30; ++i) judge.fires(10);
  for (int i = 0; i < 100'000; ++i) judge.fires(1, std::to_string(i));
  CHECK(judge.fires(500));
  CHECK(learns("after the flood", 1));
  for (int i = 0; i < 4000; ++i) learns("busy " + std::to_string(i), 1);
  CHECK(learns("an hour later", 3600));
}

}  // namespace
}  // namespace contprof::test
