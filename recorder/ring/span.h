// These record the events that programs write themselves. All do nothing unless a ring is current,
// and nothing new begins while it is paused.
#pragma once

#include <cstdint>
#include <string_view>

#include "base/clock.h"
#include "recorder/args.h"
#include "recorder/event.h"
#include "recorder/loss.h"
#include "recorder/marks.h"
#include "recorder/ring/current.h"
#include "recorder/ring/open_table.h"

namespace contprof {

// A span that has begun. It may end on any thread, in any order, even after a restart.
struct OpenSpan {
  std::uint64_t epoch = 0;  // 0 if it was not recorded
  OpenRef ref;
  // For a span that found no entry.
  Ticks start = 0;
  std::uint64_t tid = 0;
};

OpenSpan begin_span(std::string_view name, std::string_view args,
                    Category category = Category::kSpan, Flags flags = 0, std::uint64_t key = 0);
// Changes what rules and dumps see while it is open. end_span() needs the new text too.
void relabel_span(const OpenSpan& span, std::string_view name, std::string_view args);
// Tells stall rules that it has made progress. Any thread may.
void advance_span(const OpenSpan& span);
// Moves its start back, for work that had been waiting before the program heard of it.
void backdate_span(const OpenSpan& span, Ticks by);
void end_span(const OpenSpan& span, std::string_view name, std::string_view args,
              Category category = Category::kSpan, Flags flags = 0);

void record_step();
void record_mark(std::string_view name, std::string_view args);
// The stack is outermost first. A `tid` of 0 stands for the caller's.
void record_mark_with_stack(std::string_view name, std::string_view args,
                            std::span<const OwnedFrame> stack, std::uint32_t tid = 0);
// A value that makes no sense is counted as lost, with one warning.
// `step` is the one that the value is of, if that is not the open one.
void record_counter(std::string_view name, std::optional<double> value,
                    std::optional<std::uint64_t> step = std::nullopt);
void record_observation(std::string_view name, double ms, std::string_view args);

void count_loss(Loss loss, std::uint64_t amount = 1);
// The builder's bytes. Counts the loss if it had to shorten them.
std::string_view finished(const ArgsBuilder& args);

// These are the short way for a span with no arguments. Where it does not apply, they do nothing
// and give false, and begin_span() or end_span() is needed. A span may begin one way and end the
// other.
[[gnu::always_inline]] inline bool try_begin_plain_span(std::string_view name, OpenSpan& span) {
  // Epochs only grow, so if the writer is ready after this load, this is its epoch.
  const std::uint64_t epoch = detail::current_epoch.load(kRelaxed);
  Writer* writer = ready_writer();
  if (writer == nullptr || writer->ring().is_paused()) [[unlikely]] {
    return false;
  }
  span = {epoch, writer->try_begin_span(name)};
  writer->ring().sampling().note_start();
  return static_cast<bool>(span.ref);
}

[[gnu::always_inline]] inline bool try_end_plain_span(std::uint64_t epoch, OpenRef ref) {
  if (epoch != detail::current_epoch.load(kRelaxed)) [[unlikely]] {
    return false;
  }
  Writer* writer = ready_writer();
  return writer != nullptr && writer->try_end_span(ref);
}

}  // namespace contprof
