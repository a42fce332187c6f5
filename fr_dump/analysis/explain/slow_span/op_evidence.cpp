#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "fr_dump/analysis/explain/slow_span/measures.h"

namespace contprof::explain {
namespace {

// In all the tensors of "[[8,64],[64]]".
double elements_in(std::string_view shapes) {
  double sum = 0;
  double product = 1;
  double number = -1;
  for (const char c : shapes) {
    if (c >= '0' && c <= '9') {
      number = 10 * std::max(number, 0.0) + (c - '0');
    } else if (number >= 0) {
      product *= std::exchange(number, -1);
      if (c == ']') sum += std::exchange(product, 1);
    }
  }
  return sum;
}

struct Inputs {
  std::string_view op;  // empty if no op has shapes
  std::string_view shapes;
  std::string_view usual;

  bool are_bigger() const {
    return !usual.empty() && elements_in(shapes) > 1.2 * elements_in(usual);
  }
};

// Autograd's nodes have no shapes. The longest op that has stands in for them.
Inputs inputs_of(const SpanAnalysis& analysis, std::string_view op) {
  const Range& slow = analysis.subject.slow;
  std::map<std::string_view, double> with_shapes;
  analysis.window->thread(slow.tid).ops.each(slow.time, [&](Period part, const Named& one) {
    if (elements_in(one.label->detail) > 0) with_shapes[one.label->name] += part.ms();
  });
  if (with_shapes.empty()) return {};
  if (!with_shapes.contains(op)) op = longest_of(with_shapes);
  const std::string_view shapes =
      longest_of(tally(*analysis.window, &Thread::ops, {&slow, 1}, op).ms_by_detail);
  const CallTotals usual = tally(*analysis.window, &Thread::ops, analysis.subject.baseline, op);
  return {op, shapes,
          usual.ms_by_detail.contains(shapes) ? shapes : longest_of(usual.ms_by_detail)};
}

void add_inputs(const SpanAnalysis& analysis, const Contribution& contribution, std::string_view op,
                std::vector<std::string>& lines) {
  const Inputs inputs = inputs_of(analysis, op);
  if (inputs.op.empty()) {
    if (change_of(analysis, contribution, op) == OpChange::kSlower)
      lines.emplace_back("shapes=True would show whether its inputs were bigger");
    return;
  }
  std::string text =
      fmt::format("the inputs of {} were {}", short_text(inputs.op), short_text(inputs.shapes));
  if (!inputs.usual.empty())
    text += inputs.usual == inputs.shapes ? ", as usual"
                                          : ", against a usual " + short_text(inputs.usual);
  lines.push_back(text);
}

void add_inner_op(const SpanAnalysis& analysis, const Contribution& contribution,
                  std::vector<std::string>& lines) {
  const Named* inner = nullptr;
  for (const Named& one : analysis.window->thread(analysis.subject.slow.tid).long_ops) {
    if (contribution.times.ms_within(one.time) < contribution.ms / 2 ||
        one.label->name == contribution.blame.label->name)
      continue;
    if (inner == nullptr || one.time.ms() < inner->time.ms()) inner = &one;
  }
  if (inner == nullptr) return;
  lines.push_back(fmt::format("inside it, {} took {}", short_text(inner->label->name),
                              format_ms(inner->time.ms())));
}

struct OpTime {
  double ms = 0;
  const Label* label = nullptr;
};

std::map<std::string_view, OpTime> ops_within(const SpanAnalysis& analysis,
                                              const Contribution& contribution) {
  std::map<std::string_view, OpTime> by_name;
  for (const Period stretch : contribution.times.items) {
    analysis.window->thread(analysis.subject.slow.tid)
        .ops.each(stretch, [&by_name](Period part, const Named& op) {
          OpTime& time = by_name[op.label->name];
          time = {time.ms + part.ms(), op.label};
        });
  }
  return by_name;
}

}  // namespace

const Label* op_despite_gaps(const SpanAnalysis& analysis, const Contribution& contribution) {
  const WindowData& window = *analysis.window;
  const std::vector<Range>& baseline = analysis.subject.baseline;
  const double seen_baseline = ranges_outside(window.op_gaps, baseline);
  const bool knows_usual = seen_baseline >= 1;
  std::map<std::string_view, OpTime> excess = ops_within(analysis, contribution);
  for (const Range& healthy : knows_usual ? std::span(baseline) : std::span<const Range>()) {
    window.thread(healthy.tid).ops.each(healthy.time, [&](Period part, const Named& op) {
      const auto same = excess.find(op.label->name);
      if (same != excess.end()) same->second.ms -= part.ms() / seen_baseline;
    });
  }
  OpTime most;
  double all_ms = knows_usual ? 0 : -analysis.subject.usual_ms;
  for (const auto& [name, time] : excess) {
    all_ms += time.ms;
    if (time.ms > most.ms) most = time;
  }
  // Else what was recorded may be the usual ops, and the one at fault have begun in a gap.
  return all_ms >= contribution.ms / 8 ? most.label : nullptr;
}

OpChange change_of(const SpanAnalysis& analysis, const Contribution& contribution,
                   std::string_view op) {
  const WindowData& window = *analysis.window;

  if (ranges_outside(window.op_gaps, analysis.subject.baseline) < 1) return OpChange::kUnknown;
  const CallTotals slow = tally(window, &Thread::ops, slow_ranges(analysis), op);
  const CallTotals usual = tally(window, &Thread::ops, analysis.subject.baseline, op);

  // Without the short ops, one that has slowed down past a millisecond would pass for a new one.
  if (!window.has_detail && !analysis.subject.group.empty()) return OpChange::kUnknown;
  if (usual.count == 0 || !window.has_detail)
    return slow.count < 4 ? OpChange::kUnknown : OpChange::kMore;
  // A gap may hide any number of calls, or none, so only those that were seen are argued from.
  const double by_number = (slow.count - usual.count) * usual.ms / usual.count;
  if (by_number >= (slow.ms - usual.ms) / 3) return OpChange::kMore;
  if (window.op_gaps.ms_within(contribution.times) > contribution.ms / 2) return OpChange::kUnknown;
  const Inputs inputs = inputs_of(analysis, op);
  const bool is_bigger =
      inputs.op.empty() ? !analysis.subject.unlikeness.empty() : inputs.are_bigger();
  return is_bigger ? OpChange::kBiggerInputs : OpChange::kSlower;
}

void add_op_evidence(const SpanAnalysis& analysis, const Contribution& contribution,
                     std::vector<std::string>& lines) {
  const WindowData& window = *analysis.window;
  if (const Label* op = contribution.blame.label) {
    const CallTotals own = tally(window, &Thread::ops, slow_ranges(analysis), op->name);
    if (own.count > 0) {
      lines.push_back(
          tally_text(analysis, &Thread::ops, op->name, window.has_detail ? "call" : "long call"));
    }
    if (own.ms < contribution.ms / 2 * window.op_gaps.share_outside(analysis.subject.slow.time)) {
      lines.push_back("in all, " + tally_text(analysis, &Thread::ops, "", "op"));
    }
    add_inputs(analysis, contribution, op->name, lines);
    if (analysis.subject.group.empty()) add_inner_op(analysis, contribution, lines);
  }
  if (contribution.blame.label == nullptr && meets_op_gaps(analysis)) {
    lines.emplace_back(
        "where ops were not recorded, the stacks tell them from Python; a larger max_overhead "
        "would name them");
    if (window.has_detail && !ops_within(analysis, contribution).empty())
      lines.push_back("in all, " + tally_text(analysis, &Thread::ops, "", "op"));
  }
  if (window.has_detail || !analysis.subject.group.empty()) return;
  const std::uint64_t needed = window.info.coverage.buffer_for_window;
  lines.push_back(
      "the short ops of that time are not held; " +
      (needed > window.info.buffer ? "buffer=" + format_bytes(needed) : "a larger buffer") +
      " would keep them");
}

}  // namespace contprof::explain
