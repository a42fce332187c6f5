// Adds up one side, and sets the two against each other.
#include "fr_dump/analysis/diff/diff.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "fr_dump/model/conventions.h"
#include "fr_dump/model/wording.h"

namespace contprof::diff {
namespace {

std::optional<Kind> kind_of(const Event& event) {
  switch (event.category) {
    case Category::kOp:
      return Kind::kOp;
    case Category::kKernel:
    case Category::kMemcpy:
    case Category::kMemset:
      return Kind::kKernel;
    case Category::kCollective:
      return Kind::kCollective;
    case Category::kSpan:
    case Category::kAnnotation:
    case Category::kNvtx:
      return is_step(event) ? std::nullopt : std::optional(Kind::kSpan);
    default:
      return std::nullopt;
  }
}

bool lacks_an_end(const Event& event, const RecordingInfo& info) {
  return (event.flags & kUnfinished) != 0 ||
         (event.start_ns <= info.begin_ns && has_arg(event, kClippedStart));
}

// The overview reaches further back than the detail, and would make long ops seem the commonest.
// So only the time for which both are complete is counted, if there is any.
IntervalSet counted_time(const Recording& process) {
  const IntervalSet complete = process.coverage().complete();
  return complete.empty() ? IntervalSet(process.info().time()) : complete;
}

IntervalSet time_in_spans(Recording& process) {
  IntervalSet spans;
  scan(process, kNoTime, [&spans](const Event& event) {
    const bool is_span = event.category == Category::kSpan || is_step(event);
    if (is_span && (event.flags & kUnfinished) == 0) spans.add_roughly(time_of(event));
  });
  spans.normalize();
  return spans;
}

// A Scale says how many events one that was recorded under max_overhead stands for. A budget leaves
// few gaps where there are few ops, so the time in spans and steps is scaled apart from the rest.
struct Scale {
  double in_spans = 1;
  double elsewhere = 1;
  double in_steps = 1;  // for a figure by step
  bool sees_any = true;
};

Scale scale_for(const IntervalSet& gaps, const IntervalSet& spans, const IntervalSet& time,
                double share_of_steps) {
  if (gaps.empty()) return {};
  const auto one_over_recorded = [&gaps](const IntervalSet& part) {
    const double recorded_ms = part.without(gaps).ms();
    return recorded_ms > 0 ? part.ms() / recorded_ms : 1;
  };
  return {one_over_recorded(time.within(spans)), one_over_recorded(time.without(spans)),
          share_of_steps > 1e-9 ? 1 / share_of_steps : 1, !time.without(gaps).empty()};
}

// The whole steps of the thread that has most.
struct Steps {
  std::uint32_t tid = 0;
  std::uint64_t count = 0;
  double ms = 0;
  // How many of them max_overhead did not leave out, with parts of steps added up.
  double with_ops = 0;
  double with_kernels = 0;
  Period time = kNoTime;
  // The GPU runs behind, so its work counts for the step that launched it, if calls were recorded.
  std::uint64_t first_launch = UINT64_MAX;
  std::uint64_t last_launch = 0;

  bool have(const Event& event) const {
    if (is_on_device(event.category) && first_launch <= last_launch) {
      return first_launch <= event.number && event.number <= last_launch;
    }
    return time.begin_ns <= event.start_ns && event.start_ns < time.end_ns;
  }
};

Steps steps_of(Recording& process, const IntervalSet& counted, const BudgetGaps& gaps) {
  std::map<std::uint32_t, Steps> by_thread;
  bool has_calls = false;
  scan(process, counted.hull(), [&](const Event& event) {
    has_calls = has_calls || event.category == Category::kCudaCall;
    if (!is_step(event) || !counted.covers(time_of(event)) || lacks_an_end(event, process.info()))
      return;
    Steps& steps = by_thread[event.tid];
    steps.tid = event.tid;
    ++steps.count;
    steps.with_ops += gaps.of_ops.share_outside(time_of(event));
    steps.with_kernels += gaps.of_kernels.share_outside(time_of(event));
    steps.ms += time_of(event).ms();
    steps.time = steps.time.hull(time_of(event));
  });
  Steps most;
  for (const auto& [tid, steps] : by_thread) {
    if (steps.count > most.count) most = steps;
  }
  if (most.count == 0 || !has_calls) return most;
  scan(process, most.time, [&most](const Event& call) {
    if (call.category != Category::kCudaCall || call.number == 0 || !most.have(call)) return;
    most.first_launch = std::min(most.first_launch, call.number);
    most.last_launch = std::max(most.last_launch, call.number);
  });
  return most;
}

Recording& unfiltered_form_of(Recording& selected, std::span<Recording> unfiltered) {
  const RecordingInfo& info = selected.info();
  const auto same = std::ranges::find_if(unfiltered, [&](const Recording& other) {
    return other.path() == selected.path() && other.info().pid == info.pid &&
           other.info().host == info.host && other.info().end_ns >= info.end_ns;
  });
  return same != unfiltered.end() ? *same : selected;
}

void add_note(Side& side, const std::string& note) {
  constexpr std::size_t kMostNotes = 8;
  if (side.notes.size() < kMostNotes && std::ranges::count(side.notes, note) == 0) {
    side.notes.push_back(note);
  }
}

}  // namespace

Side add_up(std::string input, std::span<Recording> processes, std::span<Recording> unfiltered) {
  Side side;
  side.input = std::move(input);
  side.processes = processes.size();
  KernelNames kernels;
  std::uint64_t unfinished = 0;
  for (Recording& process : processes) {
    const IntervalSet counted = counted_time(process);
    Recording& whole = unfiltered_form_of(process, unfiltered);
    const BudgetGaps gaps = read_budget_gaps(*whole.open());
    const Steps steps = steps_of(whole, counted, gaps);
    side.ops_recorded_share =
        std::min(side.ops_recorded_share, gaps.of_ops.share_outside(counted.hull()));
    const auto step_count = static_cast<double>(std::max<std::uint64_t>(steps.count, 1));
    const bool has_gaps = !gaps.of_ops.empty() || !gaps.of_kernels.empty();
    const IntervalSet spans = has_gaps ? time_in_spans(whole) : IntervalSet();
    std::array<Scale, kKindCount> scales;
    scales[index_of(Kind::kOp)] =
        scale_for(gaps.of_ops, spans, counted, steps.with_ops / step_count);
    scales[index_of(Kind::kKernel)] =
        scale_for(gaps.of_kernels, spans, counted, steps.with_kernels / step_count);
    for (std::size_t kind = 0; kind < kKindCount; ++kind)
      side.is_seen[kind] |= scales[kind].sees_any;
    side.steps += steps.count;
    side.steps_ms += steps.ms;
    if (steps.ms > 0) add_step_parts(whole, steps.tid, steps.time, steps.ms, side.parts);
    bool has_older = false;
    scan(process, counted.hull(), [&](const Event& event) {
      const std::optional<Kind> kind = kind_of(event);
      if (!kind) return;
      if (!counted.covers(time_of(event))) return static_cast<void>(has_older = true);
      if (lacks_an_end(event, process.info())) return static_cast<void>(++unfinished);
      const double ms = time_of(event).ms();
      Totals& totals = side.by_name[index_of(*kind)].at(
          kind == Kind::kKernel ? kernels.readable(event.name) : event.name, ms);
      const Scale& scale = scales[index_of(*kind)];
      const double weight = spans.at(event.start_ns) != nullptr ? scale.in_spans : scale.elsewhere;
      totals.count += weight;
      totals.ms += weight * ms;
      if (!steps.have(event)) return;
      totals.count_in_steps += scale.in_steps;
      totals.ms_in_steps += scale.in_steps * ms;
    });
    if (has_older) {
      add_note(side, fmt::format("counts only the {} for which the short ops are held too",
                                 format_ms(counted.ms())));
    }
    for (const std::string& sentence : process.info().coverage.left_out) {
      add_note(side, "leaves out " + sentence);
    }
  }
  if (side.ops_recorded_share < 1) {
    side.notes.push_back("under max_overhead, ops were recorded for " +
                         share_text(side.ops_recorded_share) + " of the time" +
                         (side.is_seen[index_of(Kind::kOp)]
                              ? "; their figures are scaled up, and rare ones may be missing"
                              : ", so they cannot be compared"));
  }
  if (unfinished != 0) {
    side.notes.push_back(fmt::format("leaves out {} unfinished or clipped", unfinished));
  }
  return side;
}

std::optional<double> Change::percent() const {
  return a_ms > 0 ? std::optional(100 * ms() / a_ms) : std::nullopt;
}

Comparison::Comparison(const Side& before, const Side& after)
    : a(before), b(after), is_per_step(a.steps != 0 && b.steps != 0) {
  if (is_per_step) {
    std::map<StepPart, PartChange> by_part;
    for (const auto& [part, ms] : a.parts) by_part[part].a_ms = a.per_step(ms);
    for (const auto& [part, ms] : b.parts) by_part[part].b_ms = b.per_step(ms);
    for (const auto& [part, change] : by_part) parts.push_back({part, change.a_ms, change.b_ms});
    std::ranges::stable_sort(parts, {}, [](const PartChange& one) { return -std::abs(one.ms()); });
  }
  for (std::size_t kind = 0; kind < kKindCount; ++kind) {
    if (!a.is_seen[kind] || !b.is_seen[kind]) continue;
    std::map<std::string_view, Change> by_name;
    for (const Totals& totals : a.by_name[kind].rows()) by_name[totals.name].a = totals;
    for (const Totals& totals : b.by_name[kind].rows()) by_name[totals.name].b = totals;
    for (auto& [name, change] : by_name) {
      change.name = name;
      change.a_ms = is_per_step ? a.per_step(change.a.ms_in_steps) : change.a.ms;
      change.b_ms = is_per_step ? b.per_step(change.b.ms_in_steps) : change.b.ms;
      changes[kind].push_back(change);
    }
    std::ranges::stable_sort(changes[kind], {}, [](const Change& change) {
      return std::pair(-std::abs(change.ms()), -std::abs(change.b.ms - change.a.ms));
    });
  }
}

}  // namespace contprof::diff
