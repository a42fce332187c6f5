#include "recorder/sources/python/usage_meter.h"

#include <algorithm>

#include "recorder/args.h"

namespace contprof {
namespace {

constexpr Ticks kCalmStretch = ticks_from_ms(250);
constexpr Ticks kTroubledStretch = ticks_from_ms(50);
constexpr Ticks kLongestLull = ticks_from_ms(25);
constexpr Ticks kNotableQueueing = ticks_from_ms(2);

}  // namespace

void UsageMeter::Stretch::extend(const Stretch& next) {
  end = next.end;
  cpu += next.cpu;
  queued += next.queued;
}

void UsageMeter::add(const Round& round, Ticks since, const CpuProgress& progress,
                     bool knows_run_queue, UsageOutput& output) {
  knows_run_queue_ = knows_run_queue;
  if (since == 0) {
    written_until_ = ran_at_ = round.time;
  } else if (progress.has_run) {
    Ticks start = std::min(since, round.time - progress.cpu - progress.queued);
    // The wait may have ended as early as the last sample, and so begun where the last stretch
    // ends.
    if (since - progress.queued <= ran_at_) start = std::min(start, ran_at_);
    ran_at_ = round.time;
    append({start, round.time, progress.cpu, progress.queued,
            progress.queued >= kNotableQueueing || round.is_long_after(since)},
           output);
  } else if (open_ && round.time - open_->end > std::max(kCalmStretch, output.shortest)) {
    flush(output);
  }
}

void UsageMeter::append(Stretch next, UsageOutput& output) {
  if (!open_) {
    next.start = std::max(next.start, written_until_);
    open_ = next;
    return;
  }
  // A wait that was under way at the last sample belongs to `next`, and so does its time.
  Stretch& last = lull_ ? *lull_ : *open_;
  last.end = std::min(last.end, std::max(next.start, last.start + last.cpu + last.queued));
  next.start = std::max(next.start, last.end);

  const Ticks length = next.start - open_->start;
  bool belongs = length < output.shortest;
  if (!belongs && !open_->troubled) {
    belongs = !next.troubled && length < kCalmStretch;
  } else if (!belongs && next.troubled) {
    belongs = length < kTroubledStretch && next.start - open_->end <= kLongestLull;
  } else if (!belongs) {
    lull_ ? lull_->extend(next) : void(lull_ = next);
    if (lull_->end - open_->end > kLongestLull) {
      write(open_, output);
      open_.swap(lull_);
    }
    return;
  }
  if (belongs) {
    absorb_lull();
    open_->extend(next);
  } else {
    flush(output);
    open_ = next;
  }
}

void UsageMeter::absorb_lull() {
  if (open_ && lull_) open_->extend(*lull_);
  lull_.reset();
}

void UsageMeter::flush(UsageOutput& output) {
  write(open_, output);
  write(lull_, output);
}

void UsageMeter::write(std::optional<Stretch>& stretch, UsageOutput& output) {
  if (!stretch) return;
  ArgsBuilder args;
  args.add("cpu_us", stretch->cpu * kTickNs / 1000);
  if (knows_run_queue_) args.add("run_queue_us", stretch->queued * kTickNs / 1000);
  output.writer.add({.category = Category::kUsage,
                     .tid = tid_,
                     .start = stretch->start,
                     .end = stretch->end,
                     .name = output.writer.intern(Category::kUsage, "usage"),
                     .args = {0, args.bytes()}});
  output.allowance.spend(UsageOutput::kEventBytes);
  written_until_ = stretch->end;
  stretch.reset();
}

}  // namespace contprof
