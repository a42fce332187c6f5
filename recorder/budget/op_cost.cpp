#include "recorder/budget/op_cost.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

namespace contprof::budget {
namespace {

constexpr double kFewestOps = 200;
constexpr double kFewestCounts = 100;
constexpr std::size_t kFewestMeasurements = 10;
constexpr double kUsualDoubt = 0.25;
constexpr Ticks kStaleAfter = 120 * kTicksPerSecond;
// A larger correction is more likely of a program whose work goes in step with the slices.
constexpr double kFarthest = 8;

double median_of(std::span<double> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

// Counts are random. Whole steps give an exact number, if those of the gap were like the others.
std::optional<double> ops_by_steps(const ThreadWork& gap, const ThreadWork& slice,
                                   double ops_per_count) {
  if (slice.steps == 0 || gap.steps == 0) return std::nullopt;
  const double ops = gap.steps * slice.events / slice.steps;
  const double expected = ops / ops_per_count;
  if (std::abs(gap.events - expected) > 3 * std::sqrt(expected)) return std::nullopt;
  return ops;
}

}  // namespace

void OpCost::set_has_notes(bool has_notes) {
  if (has_notes != has_notes_) forget();
  has_notes_ = has_notes;
}

// A slower machine raises both, and so does more work between two ops, which leaves the observer
// colder. That ends once nothing of it is left in the caches.
double OpCost::rule_of_thumb_ns() const {
  constexpr double kShareOfAnOp = 0.09;
  constexpr double kWarmNs = 200;
  constexpr double kUsualNs = 400;
  constexpr double kColdNs = 1000;
  constexpr double kTimesWithNotes = 2;
  const double plain_ns =
      cpu_ns_per_op_ > 0 ? std::clamp(kShareOfAnOp * cpu_ns_per_op_, kWarmNs, kColdNs) : kUsualNs;
  return has_notes_ ? kTimesWithNotes * plain_ns : plain_ns;
}

void OpCost::add_slice(Ticks time, const ThreadWork& slice) {
  if (slice.events < kFewestOps) return;
  const double ns = slice.cpu_ns / slice.events;
  cpu_ns_per_op_ = cpu_ns_per_op_ > 0 ? std::midpoint(cpu_ns_per_op_, ns) : ns;
  latest_ = time;
}

void OpCost::add_pair(const ThreadWork& slice, const ThreadWork& gap, double ops_per_count) {
  if (slice.events < kFewestOps) return;
  const double ns_in_slice = slice.cpu_ns / slice.events;
  if (const std::optional<double> ops = ops_by_steps(gap, slice, ops_per_count)) {
    return add_measurement(ns_in_slice - gap.cpu_ns / *ops);
  }
  pool_.recorded_ns += ns_in_slice * gap.events * ops_per_count;
  pool_.unrecorded_ns += gap.cpu_ns;
  pool_.counts += gap.events;
  if (pool_.counts < kFewestCounts) return;
  add_measurement((pool_.recorded_ns - pool_.unrecorded_ns) / (pool_.counts * ops_per_count));
  pool_ = {};
}

void OpCost::add_measurement(double added_ns) {
  factors_[measurements_++ % kKept] = added_ns / rule_of_thumb_ns();
  if (measurements_ < kFewestMeasurements) return;
  std::array<double, kKept> copy = factors_;
  const std::span values = std::span(copy).first(std::min(measurements_, kKept));
  const double median = median_of(values);
  for (double& value : values) value = std::abs(value - median);
  // From the median deviation, as for a normal distribution, and wider while there are few.
  const double error = 1.86 * median_of(values) / std::sqrt(static_cast<double>(values.size() - 3));
  // How far off the rule of thumb may be: a little, or as far as the median clearly shows.
  const double doubt = std::max(kUsualDoubt, std::abs(median - 1) - 2 * error);
  const double trust = doubt * doubt / (doubt * doubt + error * error);
  factor_ = std::clamp(std::lerp(1.0, median, trust), 1 / kFarthest, kFarthest);
  error_ = error;
}

std::optional<double> OpCost::error_ns() const {
  return error_ ? std::optional(*error_ * rule_of_thumb_ns()) : std::nullopt;
}

void OpCost::forget_old(Ticks time) {
  if (cpu_ns_per_op_ > 0 && time - latest_ >= kStaleAfter) forget();
}

void OpCost::forget() {
  cpu_ns_per_op_ = 0;
  pool_ = {};
  measurements_ = 0;
  factor_ = 1;
  error_.reset();
}

}  // namespace contprof::budget
