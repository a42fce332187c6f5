#include <doctest/doctest.h>

#include <random>

#include "recorder/budget/allowance.h"
#include "recorder/budget/op_cost.h"
#include "recorder/sources/torch/op_switch.h"

namespace contprof::budget {
namespace {

struct Outcome {
  double overhead = 0;
  int gaps = 0;
};

// Ten minutes in which detail would cost `detail` of the time. Each poll comes up to `lateness`
// late, as when it waits for a step.
Outcome simulate(double budget, double always_on, double detail, Ticks lateness) {
  std::mt19937 chance(1);
  Allowance allowance;
  allowance.set_budget(budget);
  Allowance::Plan plan{true, ticks_from_ms(20)};
  Outcome outcome;
  Ticks time = 0;
  while (time < 600 * kTicksPerSecond) {
    const Ticks elapsed =
        plan.next_poll + std::uniform_int_distribution<Ticks>(0, lateness)(chance);
    const auto length = static_cast<double>(elapsed);
    const Allowance::Spent spent{elapsed, always_on * length, plan.is_on ? detail * length : 0};
    const bool was_on = plan.is_on;
    plan = allowance.plan(spent, was_on, ticks_from_ms(250));
    outcome.gaps += was_on && !plan.is_on ? 1 : 0;
    outcome.overhead += spent.always_on + spent.detail;
    time += elapsed;
  }
  outcome.overhead /= static_cast<double>(time);
  return outcome;
}

TEST_CASE("budget: it is spent and not exceeded, in few gaps, however late the polls") {
  for (const double budget : {0.01, 0.02, 0.1}) {
    for (const double detail : {0.12, 0.4}) {
      for (const Ticks lateness : {Ticks{0}, ticks_from_ms(30), ticks_from_ms(300)}) {
        const Outcome outcome = simulate(budget, 0.005, detail, lateness);
        CHECK(outcome.overhead / budget == doctest::Approx(1).epsilon(0.02));
        CHECK(outcome.gaps < 600 * 5);
      }
    }
  }
}

TEST_CASE("budget: work within it has no gap, even if the rest takes all") {
  CHECK(simulate(0.02, 0.005, 0.0149, 0).gaps == 0);
  CHECK(simulate(0.02, 0.005, 0.016, 0).gaps > 0);
  CHECK(simulate(0.01, 0.03, 0.001, 0).gaps == 0);
}

// Pairs of a slice and a gap, of ops that take 3 us and `added_ns` more when recorded.
OpCost measured(double added_ns, double noise, bool in_steps) {
  using torch::kOpsPerCount;
  std::mt19937 chance(2);
  std::normal_distribution<double> speed(1, noise);
  std::poisson_distribution<int> counts(80'000 / kOpsPerCount);
  OpCost cost;
  for (int pair = 0; pair < 700; ++pair) {
    const double steps = in_steps ? 1 : 0;
    const ThreadWork slice{8000 * (3000 + added_ns) * speed(chance), 8000, 2 * steps};
    const ThreadWork gap{80'000 * 3000 * speed(chance), static_cast<double>(counts(chance)),
                         20 * steps};
    cost.add_slice(0, slice);
    cost.add_pair(slice, gap, kOpsPerCount);
  }
  return cost;
}

TEST_CASE("budget: an op's cost is measured, whatever the rule of thumb says") {
  for (const double added_ns : {150.0, 400.0, 2000.0}) {
    CHECK(std::abs(measured(added_ns, 0.02, false).ns() - added_ns) < 70);
    CHECK(std::abs(measured(added_ns, 0.01, true).ns() - added_ns) < 20);
  }
}

TEST_CASE("budget: an op's cost follows the machine's speed within a few slices") {
  OpCost cost = measured(400, 0.01, true);
  for (int slice = 0; slice < 5; ++slice) cost.add_slice(0, {8000 * 2 * 3400.0, 8000});
  CHECK(cost.ns() == doctest::Approx(800).epsilon(0.05));
}

TEST_CASE("budget: a measurement that has gone stale is dropped") {
  OpCost cost = measured(150, 0.01, true);
  cost.forget_old(10 * kTicksPerSecond);
  CHECK(cost.error_ns().has_value());
  cost.forget_old(600 * kTicksPerSecond);
  CHECK(cost.ns() == OpCost().ns());
  CHECK_FALSE(cost.error_ns().has_value());
}

}  // namespace
}  // namespace contprof::budget
