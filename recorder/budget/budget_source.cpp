#include "recorder/budget/budget_source.h"

#include <fmt/core.h>

#include <cmath>
#include <system_error>

#include "recorder/args.h"
#include "recorder/event_names.h"
#include "recorder/ring/current.h"
#include "recorder/ring/thread_names.h"
#include "recorder/sources/torch/op_switch.h"

namespace contprof::budget {
namespace {

constexpr Ticks kFirstPoll = ticks_from_ms(20);
constexpr Ticks kUsualGap = ticks_from_ms(250);
constexpr Ticks kGapForSlowSwitch = 2 * kTicksPerSecond;
constexpr Ticks kGapForSmallestOverview = 10 * kTicksPerSecond;

// Of one thread, or with 0 of all.
std::uint64_t detail_written(const RingView& view, std::uint32_t tid) {
  std::uint64_t events = 0;
  for (const Slot& slot : view.used_slots()) {
    if (tid != 0 && slot.tid.load(kRelaxed) != tid) continue;
    events += slot.written[index_of(Lane::kDetail)].load(kRelaxed);
  }
  return events;
}

}  // namespace

BudgetSource& BudgetSource::instance() {
  static auto* const source = new BudgetSource;
  return *source;
}

void BudgetSource::start() {
  Ring* ring = settings_.percent > 0 ? current_ring() : nullptr;
  if (ring == nullptr || is_running()) return;
  {
    const std::lock_guard lock(mutex_);
    run_ = {};
    run_.settings = settings_;
    run_.ring = ring;
    run_.began = now();
    take_spent(run_.began);
    run_.counted_at_start = run_.counted;
    allowance_.set_budget(settings_.percent / 100);
    op_cost_.set_has_notes(settings_.ops_have_notes);
    next_poll_.store(run_.began + kFirstPoll);
  }
  between_steps.store(on_step);
  try {
    thread_.start(
        "contprof-budget", [this](BackgroundThread& /*self*/) { keep_time(); }, Files::kPrograms);
    status_.set(fmt::format("on, at {:g}%", settings_.percent));
  } catch (const std::system_error& error) {
    stop(/*exiting=*/false);
    status_.set(std::string("off: its thread did not start: ") + error.what());
  }
}

void BudgetSource::stop(bool /*exiting*/) {
  status_.set("off: no max_overhead");
  between_steps.store(nullptr);
  thread_.stop();
  const std::lock_guard lock(mutex_);
  if (run_.gap) end_gap();
  sampler_allowance.store(0);
  if (run_.writer != nullptr) run_.ring->give_back(*run_.writer);
  run_ = {};
}

void BudgetSource::after_fork() {
  between_steps.store(nullptr);
  sampler_allowance.store(0);
  CountedAsOverhead::forget_all_after_fork();
  new (this) BudgetSource;
}

void BudgetSource::on_step() noexcept {
  BudgetSource& self = instance();
  const Ticks time = now();
  self.pace_.note_step(time);
  if (time < self.next_poll_.load(kRelaxed)) return;
  const std::unique_lock lock(self.mutex_, std::try_to_lock);
  if (lock && self.run_.ring != nullptr) self.poll(/*is_between_steps=*/true);
}

void BudgetSource::keep_time() {
  while (!thread_.stopping()) {
    const auto due = [this] {
      // While steps do the polling, this thread need only notice that they have ceased.
      const Ticks step_by = pace_.next_by();
      return std::max(next_poll_.load(), step_by);
    };
    {
      const std::lock_guard lock(mutex_);
      if (now() >= due() || insists_.load() != run_.is_suspended) poll(/*is_between_steps=*/false);
    }
    thread_.sleep_until(due());
  }
}

void BudgetSource::insist_on_detail(bool insist) {
  if (insists_.exchange(insist) != insist) thread_.wake();
}

// What trouble costs is not made up for, so the time on either side is booked apart.
void BudgetSource::suspend(bool is_suspended, Ticks time) {
  const Allowance::Spent spent = take_spent(time);
  if (is_suspended) allowance_.plan(spent, !run_.gap, kUsualGap);
  run_.is_suspended = is_suspended;
  sampler_allowance.store(0);
  if (run_.gap) end_gap();
  run_.mark.reset();
  next_poll_.store(time + kFirstPoll);
}

Allowance::Spent BudgetSource::take_spent(Ticks time) {
  const auto since = [](std::uint64_t& last, std::uint64_t total) {
    return static_cast<double>(total - std::exchange(last, total));
  };
  const double op = op_cost_.ns() / kTickNs;
  const double counting =
      since(run_.counted, torch::ops_counted_in_all()) * torch::kCountCostInOps * op;
  const double detail = since(run_.events, detail_written(run_.ring->view(), 0)) * op;
  const double unswitched = since(run_.without_gaps, events_without_gaps.load()) * op;
  // What comes in a gap, as a flood of spans does, no gap can save. A slice's kernels come late.
  const bool is_all_fixed = run_.gap && (run_.last_poll > run_.switched_at || !is_slow_to_gap());
  const double fixed = is_all_fixed ? detail : std::min(unswitched, detail);
  return {time - std::exchange(run_.last_poll, time),
          static_cast<double>(run_.own_cpu.take_ns()) / kTickNs + counting + fixed, detail - fixed};
}

bool BudgetSource::is_slow_to_gap() const {
  return std::ranges::any_of(*run_.settings.sources, &Source::is_slow_to_switch);
}

Ticks BudgetSource::shortest_gap(Ticks time) const {
  // The gaps of a whole window may take a twentieth of the overview.
  constexpr double kBytesForAGap = 20 * 48;
  const RingView& view = run_.ring->view();
  const auto overview =
      static_cast<double>(view.geometry().lanes[index_of(Lane::kOverview)].bytes());
  const double for_room = static_cast<double>(view.header().window) * kBytesForAGap / overview;
  const Ticks gap =
      std::clamp<Ticks>(std::llround(for_room), is_slow_to_gap() ? kGapForSlowSwitch : kUsualGap,
                        kGapForSmallestOverview);
  // Up to an eighth more, so that slices do not keep meeting the same part of a loop.
  return gap + gap / 128 * (time % 17);
}

void BudgetSource::poll(bool is_between_steps) {
  const Ticks time = now();
  if (insists_.load() != run_.is_suspended) return suspend(!run_.is_suspended, time);
  if (run_.is_suspended) return next_poll_.store(time + kTicksPerSecond);
  op_cost_.forget_old(time);
  const bool was_on = !run_.gap;
  const Allowance::Plan plan = allowance_.plan(take_spent(time), was_on, shortest_gap(time));
  next_poll_.store(time + plan.next_poll);
  sampler_allowance.store(allowance_.share_for_stacks());
  if (plan.is_on == was_on) return;

  const std::optional<ThreadWork> work = work_since_mark(is_between_steps);
  if (was_on) {
    run_.slice = work;
    if (work) op_cost_.add_slice(time, *work);
    return begin_gap(is_between_steps);
  }
  if (run_.slice && work) op_cost_.add_pair(*run_.slice, *work, torch::kOpsPerCount);
  end_gap();
  run_.mark = mark_of(torch::busy_thread(), /*in_gap=*/false, is_between_steps);
}

void BudgetSource::begin_gap(bool is_between_steps) {
  // A writer of its own, as a gap is no thread's progress. If the gap cannot be told, there is
  // none.
  if (run_.writer == nullptr) run_.writer = run_.ring->take_writer();
  if (run_.writer == nullptr) return run_.ring->count(Loss::kNoThreadSlot);
  run_.writer->lend_to(this_thread_id());
  ArgsBuilder args;
  run_.gap = run_.writer->begin(Category::kGap, run_.writer->intern(Category::kGap, kOpGapName), 0,
                                args.add("reason", kBudgetReason).bytes(), kOverlapping);
  if (!run_.gap) return run_.ring->count(Loss::kTooManyOpen);
  ++run_.gaps;
  run_.switched_at = now();
  blind_until_.store(kNever);
  for (Source* source : *run_.settings.sources) source->set_detail(false);
  if (run_.mark) run_.mark = mark_of(run_.mark->tid, /*in_gap=*/true, is_between_steps);
}

void BudgetSource::end_gap() {
  for (Source* source : *run_.settings.sources) source->set_detail(true);
  run_.writer->end(std::exchange(run_.gap, {}));
  const Ticks time = now();
  run_.in_earlier_gaps += time - run_.switched_at;
  blind_until_.store(time);
}

std::optional<BudgetSource::Mark> BudgetSource::mark_of(std::uint32_t tid, bool in_gap,
                                                        bool is_between_steps) const {
  const std::optional<std::int64_t> cpu = cpu_ns_of(tid);
  if (!cpu) return std::nullopt;
  return Mark{tid, *cpu,
              in_gap ? torch::ops_counted_on(tid).count : detail_written(run_.ring->view(), tid),
              is_between_steps ? std::optional(pace_.count()) : std::nullopt};
}

std::optional<ThreadWork> BudgetSource::work_since_mark(bool is_between_steps) const {
  if (!run_.mark) return std::nullopt;
  const Mark& from = *run_.mark;
  const std::optional<Mark> to = mark_of(from.tid, static_cast<bool>(run_.gap), is_between_steps);
  if (!to || to->events < from.events) return std::nullopt;
  return ThreadWork{static_cast<double>(to->cpu_ns - from.cpu_ns),
                    static_cast<double>(to->events - from.events),
                    from.steps && to->steps ? static_cast<double>(*to->steps - *from.steps) : 0};
}

std::optional<BudgetSource::Report> BudgetSource::report() const {
  const std::lock_guard lock(mutex_);
  if (run_.ring == nullptr) return std::nullopt;
  const Ticks time = now();
  const double gap_s = to_seconds(run_.in_earlier_gaps + (run_.gap ? time - run_.switched_at : 0));
  const auto counted = static_cast<double>(torch::ops_counted_in_all() - run_.counted_at_start);
  return Report{.budget_percent = run_.settings.percent,
                .always_on_percent = 100 * allowance_.always_on_share(),
                .detail_percent = 100 * allowance_.detail_share(),
                .op_ns = op_cost_.ns(),
                .op_error_ns = op_cost_.error_ns(),
                .in_gap = static_cast<bool>(run_.gap),
                .gaps = run_.gaps,
                .gap_s = gap_s,
                .recorded_share = gap_s > 0 ? 1 - gap_s / to_seconds(time - run_.began) : 1,
                .ops_left_out = static_cast<std::uint64_t>(counted * torch::kOpsPerCount)};
}

}  // namespace contprof::budget
