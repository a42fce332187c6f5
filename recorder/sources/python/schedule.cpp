#include "recorder/sources/python/schedule.h"

#include <algorithm>

#include "base/wake_ups.h"

namespace contprof {
namespace {
namespace scheduling {

// Nothing is known of a program at first, and a short one would otherwise have few samples.
constexpr Ticks kStartUp = 2 * kTicksPerSecond;
// Late work tends to come in a series.
constexpr Ticks kAfterLateWork = ticks_from_ms(100);
// For this long after a sign of work, more like it is expected.
constexpr Ticks kMemory = kTicksPerSecond;
constexpr Ticks kBusyShare = 50;  // one part in this many of a core

// A long span can hide a pause that ends before the span is late. A short one cannot.
constexpr Ticks kAmongLongSpans = 2 * kGridStep;
constexpr Ticks kWhileBusy = 4 * kGridStep;
constexpr Ticks kAtRest = 8 * kGridStep;

}  // namespace scheduling
}  // namespace

Ticks SampleSchedule::wanted_interval(Ticks time) const {
  using scheduling::kMemory;
  if (!adapts_ || time - began_ < scheduling::kStartUp || time < signs_.boost.until ||
      time - late_at_ < scheduling::kAfterLateWork) {
    return period_;
  }
  const bool has_long_spans = time - long_at_ < kMemory;
  if (!has_long_spans && time - span_at_ < kMemory) return scheduling::kWhileBusy;
  if (!has_long_spans && (signs_.is_helper || time - busy_at_ >= kMemory))
    return scheduling::kAtRest;
  // Work can break a rule without being late here, and should then have a few samples.
  return std::clamp(signs_.rule_limit / 4, period_,
                    has_long_spans ? scheduling::kAmongLongSpans : scheduling::kWhileBusy);
}

void SampleSchedule::observe(Ticks time, const Signs& signs) {
  adapts_ = true;
  signs_ = signs;
  if (signs.open.late_since != 0) late_at_ = time;
  if (signs.open.long_since != 0) long_at_ = time;
  if (signs.has_new_span || signs.open.has_short) span_at_ = time;
  const Ticks since = signs.open.late_since != 0 ? signs.open.late_since
                      : time < signs.boost.until ? signs.boost.since
                                                 : signs.open.long_since;
  if (since == 0 || std::max(wanted_interval(time), least_interval_) >= interval_) return;
  since_ = since;
  due_ = std::min(due_, time);
}

bool SampleSchedule::is_held_up(Ticks time) const {
  return time - wake_ > std::max(period_ * 3 / 2, ticks_from_ms(40));
}

Round SampleSchedule::take_round(Ticks time) {
  time = std::max(time, last_ + 1);
  const bool is_late = is_held_up(time);
  // A flush comes just as the program asks for a dump, which says nothing of the time before.
  const Ticks wanted_from = is_late ? wake_ - period_ : time < due_ ? time - period_ : since_;
  const Ticks from = std::min(wanted_from, time - period_ / 2);
  const auto periods = [this](Ticks begin, Ticks end) {
    return static_cast<std::uint32_t>(
        std::max<Ticks>((end - began_) / period_ - (begin - began_) / period_, 0));
  };
  Round round;
  round.time = time;
  const bool is_sparse = interval_ > period_;
  round.held_periods = is_sparse ? periods(last_, from) : 0;
  round.held_until = round.held_periods != 0 ? from : last_;
  round.weight = is_sparse && !is_late ? std::max(periods(round.held_until, time), 1U) : 1;
  round.period = round.weight * period_;
  round.missed = is_late ? std::max(periods(round.held_until, time), 1U) - 1 : 0;
  last_ = time;
  since_ = 0;
  wake_ = kNever;
  return round;
}

void SampleSchedule::plan(Ticks time, std::uint32_t least_stride, Ticks cpu) {
  if (cpu * scheduling::kBusyShare > time - std::exchange(planned_at_, time)) busy_at_ = time;
  least_interval_ = least_stride * period_;
  interval_ = std::max(wanted_interval(time), least_interval_);
  if (interval_ < scheduling::kAmongLongSpans || !adapts_) {
    due_ = began_ + ((time - began_) / period_ + interval_ / period_) * period_;
  } else if (time - std::max(busy_at_, span_at_) >= scheduling::kMemory) {
    due_ = next_on_grid(time + kGridStep / 2, interval_ / kGridStep);
  } else {
    const auto steps = interval_ / kGridStep + static_cast<Ticks>(random_() % 3) - 1;
    due_ = next_on_grid(time, 1) + (steps - 1) * kGridStep;
  }
}

Ticks SampleSchedule::next_wake(Ticks time) {
  // A check is much cheaper than a round. It is for spans that may have begun since the last.
  const Ticks check = time - span_at_ >= scheduling::kMemory ? kNever
                      : signs_.rule_limit < 2 * kGridStep
                          ? time + std::max(signs_.rule_limit / 2, period_)
                          : next_on_grid(time, 1);
  return wake_ = interval_ > period_ ? std::min(due_, check) : due_;
}

}  // namespace contprof
