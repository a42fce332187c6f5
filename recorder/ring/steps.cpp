// These are the methods of a Writer that mark its thread's steps, and the phases between them.
#include <utility>

#include "recorder/pace/phases.h"
#include "recorder/ring/memory_area.h"
#include "recorder/ring/writer.h"

namespace contprof {

void Writer::step(bool from_optimizer) {
  if (from_optimizer && steps_overruled_ > 0) return static_cast<void>(--steps_overruled_);
  auto& has_explicit_steps = ring_.has_explicit_steps();
  const bool was_explicit = has_explicit_steps.load(kRelaxed);
  if (!from_optimizer && !was_explicit) has_explicit_steps.store(true, kRelaxed);
  // A guess that turned out wrong is no iteration.
  if (step_is_inferred_ && (was_explicit || !from_optimizer)) leave_step();
  if (from_optimizer && was_explicit) return;
  MemoryArea(ring_.view()).fixed().steps.fetch_add(1, kRelaxed);
  end_step();
  begin_step();
  step_is_inferred_ = from_optimizer;
}

void Writer::begin_frameworks_step(std::uint64_t number) {
  constexpr int kMostOptimizers = 16;
  const bool is_first = std::exchange(steps_overruled_, kMostOptimizers) == 0;
  const bool is_programs = ring_.has_explicit_steps().load(kRelaxed);
  if (is_programs && !is_in_phase_) return;
  if (is_first || number < next_step_) leave_step();
  if (!is_programs) next_step_ = number;
  if (step_ && !is_in_phase_) MemoryArea(ring_.view()).fixed().steps.fetch_add(1, kRelaxed);
  end_step();
  begin_step();
  step_is_inferred_ = !is_programs;
}

void Writer::begin_phase(std::string_view name) {
  if (!is_in_phase_) leave_step();  // it has only just begun
  end_step();
  if (ring_.is_paused()) return;
  if (const HostLanguage* language = host_language.load(std::memory_order_acquire))
    language->note_step(slot_);
  ArgsBuilder args;
  args.add(pace::kAfterStep, static_cast<std::int64_t>(next_step_) - 1);
  step_ = begin(Category::kSpan, intern(Category::kSpan, name), 0, args.bytes(), kOverlapping);
  is_in_phase_ = true;
}

void Writer::end_phase() {
  if (!is_in_phase_) return;
  end_step();
  begin_step();
}

void Writer::end_training(bool was_abandoned) {
  steps_overruled_ = 0;
  if (was_abandoned && is_in_phase_ && step_) end(std::exchange(step_, {}), {}, {}, kUnfinished);
  is_in_phase_ ? end_step() : leave_step();
}

// This drops the open step, which will not be a whole one. A phase stays.
void Writer::leave_step() {
  if (!step_ || is_in_phase_) return;
  open_.free(std::exchange(step_, {}));
  --next_step_;
}

void Writer::end_step() {
  std::uint64_t events = 0;
  for (const auto& count : ring_.view().slots()[slot_].written) events += count.load(kRelaxed);
  const std::uint64_t in_step = events - std::exchange(events_before_step_, events);
  const bool was_phase = std::exchange(is_in_phase_, false);
  ArgsBuilder sizes;
  step_sizes_.move_to(sizes);
  const OpenRef last = std::exchange(step_, {});
  if (!last) return;
  has_more_ops_ = !was_phase && in_step > 2 * std::exchange(events_in_last_step_, in_step) + 100;
  // One that spans a pause stands for many.
  const bool is_whole =
      open_[last.index].start.load(kRelaxed) >= ring_.paused_until().load(kRelaxed);
  end(last, {}, was_phase ? "" : sizes.bytes(), is_whole ? 0 : kUnfinished);
}

void Writer::begin_step() {
  if (ring_.is_paused()) {
    ++next_step_;
    return;
  }
  if (const auto budget_listener = between_steps.load(kRelaxed)) budget_listener();
  if (const HostLanguage* language = host_language.load(std::memory_order_acquire))
    language->note_step(slot_);
  step_ =
      begin(Category::kStep, intern(Category::kStep, "step"), 0, {}, kOverlapping, next_step_++);
  if (!step_) ring_.count(Loss::kTooManyOpen);
  ring_.sampling().note_start();
  if (const auto listener = step_listener.load(kRelaxed)) listener();
}

}  // namespace contprof
