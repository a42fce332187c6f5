#include "fr_dump/analysis/stats/steps.h"

#include <tuple>

#include "dump/events.h"

namespace contprof::stats {
namespace {

// Whether they share most of the shorter one.
bool mostly_coincide(const Period& a, const Period& b) {
  return 2 * a.within(b).seconds() > std::min(a.seconds(), b.seconds());
}

}  // namespace

void StepTime::add(const StepTime& other, double weight) {
  if (count == 0) start_ns = other.start_ns;
  count += other.count;
  compute_ms += weight * other.compute_ms;
  communication_ms += weight * other.communication_ms;
  data_ms += weight * other.data_ms;
  idle_ms += weight * other.idle_ms;
  unrecorded_ms += weight * other.unrecorded_ms;
  loader_ms += weight * other.loader_ms;
  gc_ms += weight * other.gc_ms;
}

void StepTable::add(const Event& range, IntervalSorter& sorter) {
  constexpr std::size_t kMostUnits = 1 << 16;
  const bool steps = is_step(range);

  const double ms = time_of(range).ms();
  if (!steps && (range.flags & kOverlapping) != 0) return names_.at(range.name, ms).add(ms);
  const Unit unit{steps ? kStepRow : names_.index_of(range.name, ms), range.tid};
  if (ms_by_unit_.size() >= (steps ? 2 : 1) * kMostUnits && !ms_by_unit_.contains(unit)) return;
  ms_by_unit_[unit] += ms;
  sorter.add({range.start_ns, range.end_ns, Interval::Kind::kUnit, range.tid, unit.first});
}

void StepTable::begin_sweep(Period window, bool has_budget_gaps, bool has_gpu_work) {
  steps_.is_of_gpu = has_gpu_work;
  has_budget_gaps_ = has_budget_gaps;
  std::tuple<bool, bool, double> best;
  for (const auto& [unit, ms] : ms_by_unit_) {
    const bool steps = unit.first == kStepRow;
    const std::string_view name = steps ? "step" : std::string_view(names_[unit.first].name);
    const std::tuple rank(steps, name == interest_.span, ms);
    // Requests that share a thread, as under asyncio, cannot divide its time between them.
    const bool shares_thread = !steps && names_[unit.first].total_ms > ms / 10;
    if ((!steps && names_.is_shared(names_[unit.first])) || shares_thread || rank <= best) continue;
    best = rank;
    unit_ = unit;
    steps_.unit = name;
    steps_.tid = unit.second;
  }
  if (unit_) return;
  step_ = window;
  time_ = {step_.begin_ns, 1};
}

void StepTable::sweep(const Interval& interval) {
  using Kind = Interval::Kind;
  const bool is_op = interval.kind == Kind::kOp;
  if (is_op && steps_.is_of_gpu) return;
  if ((is_op || interval.kind == Kind::kLoaderWait) && unit_ && interval.place != unit_->second)
    return;
  advance(interval.start_ns);
  if (interval.kind != Kind::kUnit) return sweep_.add(interval);
  if (unit_ != Unit{interval.row, interval.place} || interval.end_ns <= step_.end_ns) return;
  // Rounding can make a step begin a little before the last one ends.
  advance(step_.end_ns);
  close_step();
  step_ = {interval.start_ns, interval.end_ns};
  time_ = {interval.start_ns, 1};
}

void StepTable::advance(std::int64_t ns) {
  sweep_.advance(ns, [this](std::int64_t begin_ns, std::int64_t end_ns) {
    const std::int64_t inside = std::min(end_ns, step_.end_ns) - std::max(begin_ns, step_.begin_ns);
    if (inside <= 0) return;
    count(to_ms(inside), time_);
    if (has_budget_gaps_ && !is_in_incident()) count_for_usual(to_ms(inside));
  });
}

// Where kernels are recorded, they tell when NCCL was at work, and its calls only seem to.
bool StepTable::is_in_collective() const {
  using Kind = Interval::Kind;
  const bool has_kernels = steps_.is_of_gpu && !sweep_.is_on(Kind::kGpuGap);
  return sweep_.is_on(Kind::kCollective) || (!has_kernels && sweep_.is_on(Kind::kNcclCall));
}

void StepTable::count(double ms, StepTime& time) const {
  using Kind = Interval::Kind;
  const bool loads = sweep_.is_on(Kind::kLoaderWait);
  // Ops inside a DataLoader's call prepare the batch.
  const bool computes =
      steps_.is_of_gpu ? sweep_.is_on(Kind::kComputeKernel) : !loads && sweep_.is_on(Kind::kOp);
  if (sweep_.is_on(Kind::kGc) && !computes) time.gc_ms += ms;
  if (computes) {
    time.compute_ms += ms;
  } else if (sweep_.is_on(Kind::kCommunicationKernel) || (!loads && is_in_collective())) {
    time.communication_ms += ms;
  } else if (loads || sweep_.is_on(Kind::kTransfer)) {
    time.data_ms += ms;
    if (loads) time.loader_ms += ms;
  } else if (sweep_.is_on(Kind::kHole) || (steps_.is_of_gpu && sweep_.is_on(Kind::kGpuGap))) {
    time.unrecorded_ms += ms;
  } else {
    time.idle_ms += ms;
  }
}

bool StepTable::is_in_incident() const {
  return interest_.incident && mostly_coincide(step_, *interest_.incident);
}

void StepTable::count_for_usual(double ms) {
  using Kind = Interval::Kind;
  Circumstance& now =
      circumstances_[(sweep_.is_on(Kind::kLoaderWait) ? 1 : 0) + (is_in_collective() ? 2 : 0) +
                     (sweep_.is_on(Kind::kGc) ? 4 : 0)];
  count(ms, now.all);
  if (!sweep_.is_on(Kind::kHole) && !(steps_.is_of_gpu && sweep_.is_on(Kind::kGpuGap)))
    count(ms, now.recorded);
}

// Those that were recorded whole may be none, and else are the short ones.
void StepTable::scale_up_usual() {
  StepTime usual{outside_incident_.start_ns, outside_incident_.count};
  for (const auto& [all, recorded] : circumstances_) {
    const bool is_seen = recorded.total_ms() > 0;
    usual.add(is_seen ? recorded : all, is_seen ? all.total_ms() / recorded.total_ms() : 1);
    steps_.is_usual_scaled |= is_seen;
  }
  steps_.usual = usual;
}

void StepTable::close_step() {
  constexpr std::size_t kMostBars = 256;
  if (time_.count == 0) return;
  steps_.all.add(time_);
  if (is_in_incident()) {
    steps_.incident.add(time_);
  } else {
    outside_incident_.add(time_);
    if (time_.unrecorded_ms == 0) steps_.usual.add(time_);
  }
  std::vector<StepTime>& bars = steps_.bars;
  if (bars.size() == kMostBars && bars.back().count == steps_per_bar_) {
    for (std::size_t i = 0; i < kMostBars / 2; ++i) {
      bars[i] = bars[2 * i];
      bars[i].add(bars[2 * i + 1]);
    }
    bars.resize(kMostBars / 2);
    steps_per_bar_ *= 2;
  }
  if (bars.empty() || bars.back().count == steps_per_bar_) bars.emplace_back();
  bars.back().add(time_);
}

Steps StepTable::finish() {
  advance(step_.end_ns);
  close_step();
  if (has_budget_gaps_) scale_up_usual();
  if (steps_.usual.count == 0) {
    steps_.usual = outside_incident_.count != 0 ? outside_incident_ : steps_.all;
  }
  return std::move(steps_);
}

}  // namespace contprof::stats
