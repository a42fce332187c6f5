// The events that programs write themselves. All do nothing unless a ring is current, and
// nothing new begins while it is paused.
#pragma once

#include <cstdint>
#include <string_view>

#include "base/clock.h"
#include "recorder/args.h"
#include "recorder/event.h"
#include "recorder/loss.h"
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
void end_span(const OpenSpan& span, std::string_view name, std::string_view args,
              Category category = Category::kSpan, Flags flags = 0);

void record_step();
void record_mark(std::string_view name, std::string_view args);
// A value that makes no sense is counted as lost, with one warning.
void record_counter(std::string_view name, double value);
void record_observation(std::string_view name, double ms, std::string_view args);

void count_loss(Loss loss, std::uint64_t amount = 1);
// The builder's bytes. Counts the loss if it had to shorten them.
std::string_view finished(const ArgsBuilder& args);

}  // namespace contprof
