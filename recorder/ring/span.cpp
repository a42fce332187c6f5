#include "recorder/ring/span.h"

#include <cmath>

#include "base/log.h"

namespace contprof {
namespace {

void record_ending_now(Category category, std::string_view name, std::string_view args,
                       Ticks duration = 0, Flags flags = 0) {
  Writer* writer = current_writer();
  if (writer == nullptr || writer->ring().is_paused()) return;
  const Ticks time = now();
  writer->add({.category = category,
               .flags = flags,
               .start = time - duration,
               .end = time,
               .name = writer->intern(category, name),
               .args = {0, args}});
}

void refuse(std::string_view warning) {
  if (!is_recording()) return;
  count_loss(Loss::kBadValue);
  say_once(warning);
}

// Null unless the span is open in the current ring.
OpenEntry* entry_of(const OpenSpan& span) {
  Ring* ring = span.ref ? current_ring() : nullptr;
  if (ring == nullptr || attached_epoch() != span.epoch) return nullptr;
  return ring->open().is_open(span.ref) ? &ring->open()[span.ref.index] : nullptr;
}

}  // namespace

OpenSpan begin_span(std::string_view name, std::string_view args, Category category, Flags flags,
                    std::uint64_t key) {
  const bool is_plain = args.empty() && category == Category::kSpan && flags == 0 && key == 0;
  if (OpenSpan span; is_plain && try_begin_plain_span(name, span)) return span;
  Writer* writer = current_writer();
  if (writer == nullptr || (writer->ring().is_paused() && category != Category::kGap)) return {};
  const OpenRef ref = writer->begin(category, writer->intern(category, name), key, args, flags);
  writer->ring().sampling().note_start();
  if (ref) return {attached_epoch(), ref};
  writer->ring().count(Loss::kHiddenWhileOpen);
  return {attached_epoch(), ref, now(), writer->tid()};
}

void relabel_span(const OpenSpan& span, std::string_view name, std::string_view args) {
  OpenEntry* entry = entry_of(span);
  if (entry == nullptr) return;
  // Not current_ring(), which would let go of this ring if it has just been stopped.
  NameTable& names = detail::attachment.ring->names(traits(Category::kSpan).vocabulary);
  Writer::relabel(*entry, names.intern(name), args);
}

void advance_span(const OpenSpan& span) {
  if (OpenEntry* entry = entry_of(span)) entry->advanced.store(now(), kRelaxed);
}

void backdate_span(const OpenSpan& span, Ticks by) {
  OpenEntry* entry = entry_of(span);
  if (entry == nullptr) return;
  entry->flags.fetch_or(kOverlapping, kRelaxed);
  entry->advanced.store(entry->start.fetch_sub(by, kRelaxed), kRelaxed);
}

void end_span(const OpenSpan& span, std::string_view name, std::string_view args, Category category,
              Flags flags) {
  if (args.empty() && flags == 0 && try_end_plain_span(span.epoch, span.ref)) return;
  Ring* ring = span.epoch != 0 ? current_ring() : nullptr;
  if (ring == nullptr || attached_epoch() != span.epoch) return;
  if (span.ref) return end_range(*ring, span.ref, name, args, flags);
  Writer* writer = current_writer();
  if (writer == nullptr || attached_epoch() != span.epoch) return;
  writer->add({.category = category,
               .flags = static_cast<Flags>(flags | kOverlapping),
               .tid = static_cast<std::uint32_t>(span.tid),
               .start = span.start,
               .end = std::max(now(), span.start),
               .name = writer->intern(category, name),
               .args = {0, args}});
}

void record_step() {
  if (Writer* writer = current_writer()) writer->step(/*from_optimizer=*/false);
}

void record_mark(std::string_view name, std::string_view args) {
  record_ending_now(Category::kMark, name, args);
}

void record_mark_with_stack(std::string_view name, std::string_view args,
                            std::span<const OwnedFrame> stack, std::uint32_t tid) {
  Writer* writer = current_writer();
  if (writer == nullptr) return;
  std::vector<RecordFrame> frames;
  for (const OwnedFrame& frame : stack) {
    frames.push_back({writer->intern(Category::kSample, frame.function),
                      writer->intern(Category::kSample, frame.file), frame.line});
  }
  const Ticks time = now();
  writer->add({.category = Category::kMark,
               .tid = tid,
               .start = time,
               .end = time,
               .name = writer->intern(Category::kMark, name),
               .args = {0, args},
               .stack = frames});
}

void record_counter(std::string_view name, std::optional<double> value,
                    std::optional<std::uint64_t> step) {
  if (!value) return refuse("a counter was left out and counted as lost: its value is no number");
  Writer* writer = current_writer();
  if (writer == nullptr || writer->ring().is_paused()) return;
  ArgsBuilder args;
  const Ticks time = now();
  const Record record{.category = Category::kCounter,
                      .start = time,
                      .end = time,
                      .name = writer->intern(Category::kCounter, name),
                      .args = {0, args.add("value", *value).bytes()}};
  writer->add(record);
  writer->add_step_size(name, *value);
  NoticeQueue& notices = writer->ring().notices();
  if (std::isfinite(*value) || !notices.wants_nonfinite()) return;
  if (!step) step = writer->step_number();
  if (step) args.add("step", static_cast<std::int64_t>(*step));
  // If there is no room, an earlier one is waiting.
  notices.post({Category::kCounter, 0, false, writer->tid(), time, time, 0, name, args.bytes()});
}

void record_observation(std::string_view name, double ms, std::string_view args) {
  constexpr double kYearMs = 365 * 86'400e3;
  if (std::isnan(ms) || ms < 0 || ms > kYearMs) {
    return refuse("an observation was left out and counted as lost: ms must be a number, from 0");
  }
  record_ending_now(Category::kObservation, name, args, ticks_from_ms(ms), kOverlapping);
}

void count_loss(Loss loss, std::uint64_t amount) {
  if (Ring* ring = current_ring()) ring->count(loss, amount);
}

std::string_view finished(const ArgsBuilder& args) {
  if (args.cut()) count_loss(Loss::kTextCut);
  return args.bytes();
}

}  // namespace contprof
