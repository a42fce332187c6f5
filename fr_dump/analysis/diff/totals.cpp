// Adds up one side, and sets the two against each other.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "fr_dump/analysis/diff/diff.h"
#include "fr_dump/analysis/diff/scale.h"
#include "fr_dump/analysis/stats/budget_gaps.h"
#include "fr_dump/analysis/stats/steps.h"
#include "fr_dump/model/clipper.h"
#include "fr_dump/model/kernel_names.h"
#include "fr_dump/model/stage.h"
#include "recorder/args.h"

namespace contprof::diff {
namespace {

using selecting::kAnyTime;
using selecting::kNoTime;
using selecting::scan;
using views::is_step;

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
  if ((event.flags & kUnfinished) != 0) return true;
  bool is_clipped = false;
  if (event.start_ns > info.begin_ns) return false;
  for_each_arg(event.args, [&](std::string_view key, const ArgValue&) {
    is_clipped = is_clipped || key == kClippedStart;
  });
  return is_clipped;
}

// The overview reaches further back than the detail, and would make long ops seem the commonest.
// So only the last time for which both are complete is counted, if there is one.
Period counted_time(const Process& process) {
  if (const std::optional<Extent>& extent = process.extent()) {
    const std::vector<Extent::Part> parts = extent->parts();
    const auto is_whole = [](const Extent::Part& part) { return part.held == Extent::Held::kBoth; };
    const auto last = std::find_if(parts.rbegin(), parts.rend(), is_whole);
    const bool lacks_detail = std::ranges::any_of(
        parts, [](const Extent::Part& part) { return part.held == Extent::Held::kOverview; });
    return last != parts.rend() && lacks_detail ? last->time : kAnyTime;
  }
  const RecordingInfo& info = process.info();
  const auto lost = info.coverage.lost.find("detail_overwritten");
  const auto held = info.coverage.held_s.find("detail");
  if (lost == info.coverage.lost.end() || lost->second == 0 || held == info.coverage.held_s.end() ||
      !(held->second > 0)) {
    return kAnyTime;
  }
  return {info.end_ns - std::llround(std::min(held->second, 1e9) * 1e9), info.end_ns};
}

bool is_within(const Event& event, Period time) {
  return event.start_ns >= time.begin_ns && event.end_ns <= time.end_ns;
}

// The whole steps of the thread that has most.
struct Steps {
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

Steps steps_of(Process& process, Period counted, const views::BudgetGaps& gaps) {
  std::map<std::uint32_t, Steps> by_thread;
  bool has_calls = false;
  scan(process, counted, [&](const Event& event) {
    has_calls = has_calls || event.category == Category::kCudaCall;
    if (!is_step(event) || !is_within(event, counted) || lacks_an_end(event, process.info()))
      return;
    Steps& steps = by_thread[event.tid];
    ++steps.count;
    steps.with_ops += gaps.of_ops.recorded_share({event.start_ns, event.end_ns});
    steps.with_kernels += gaps.of_kernels.recorded_share({event.start_ns, event.end_ns});
    steps.ms += static_cast<double>(event.end_ns - event.start_ns) / 1e6;
    steps.time = {std::min(steps.time.begin_ns, event.start_ns),
                  std::max(steps.time.end_ns, event.end_ns)};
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

Process& unfiltered_form_of(Process& selected, std::span<Process> unfiltered) {
  const RecordingInfo& info = selected.info();
  const auto same = std::ranges::find_if(unfiltered, [&](const Process& other) {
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

Totals& totals_for(StringMap<Totals>& by_name, std::string_view name) {
  constexpr std::size_t kMostNames = 100'000;
  const bool has_room = by_name.size() < kMostNames || by_name.contains(name);
  return find_or_make(by_name, has_room ? name : "(other names)", [] { return Totals(); });
}

}  // namespace

Side add_up(std::string input, std::span<Process> processes, std::span<Process> unfiltered) {
  Side side;
  side.input = std::move(input);
  side.processes = processes.size();
  KernelNames kernels;
  std::uint64_t unfinished = 0;
  for (Process& process : processes) {
    const Period counted = counted_time(process);
    // With a cut that only the selected process has, its steps are those within that cut.
    const Period time{std::max(counted.begin_ns, process.info().begin_ns),
                      std::min(counted.end_ns, process.info().end_ns)};
    Process& whole = unfiltered_form_of(process, unfiltered);
    const views::BudgetGaps gaps = views::BudgetGaps::read(whole);
    const Steps steps = steps_of(whole, time, gaps);
    side.ops_recorded_share = std::min(side.ops_recorded_share, gaps.of_ops.recorded_share(time));
    const auto step_count = static_cast<double>(std::max<std::uint64_t>(steps.count, 1));
    const views::Gaps spans = gaps.any() ? time_in_spans(whole) : views::Gaps();
    std::array<Scale, kKindCount> scales;
    scales[index_of(Kind::kOp)] = {gaps.of_ops, spans, time, steps.with_ops / step_count};
    scales[index_of(Kind::kKernel)] = {gaps.of_kernels, spans, time,
                                       steps.with_kernels / step_count};
    for (std::size_t kind = 0; kind < kKindCount; ++kind)
      side.is_seen[kind] = side.is_seen[kind] || scales[kind].sees_any();
    side.steps += steps.count;
    side.steps_ms += steps.ms;
    bool has_older = false;
    scan(process, counted, [&](const Event& event) {
      const std::optional<Kind> kind = kind_of(event);
      if (!kind) return;
      if (!is_within(event, counted)) return static_cast<void>(has_older = true);
      if (lacks_an_end(event, process.info())) return static_cast<void>(++unfinished);
      Totals& totals =
          totals_for(side.by_name[index_of(*kind)],
                     kind == Kind::kKernel ? kernels.readable(event.name) : event.name);
      const double ms = static_cast<double>(event.end_ns - event.start_ns) / 1e6;
      const Scale& scale = scales[index_of(*kind)];
      const double weight = scale.at(event.start_ns);
      totals.count += weight;
      totals.ms += weight * ms;
      if (!steps.have(event)) return;
      totals.count_in_steps += scale.in_steps();
      totals.ms_in_steps += scale.in_steps() * ms;
    });
    if (has_older) {
      add_note(side, fmt::format("counts only the {} for which the short ops are held too",
                                 format_seconds(counted.seconds())));
    }
    for (const std::string& sentence : process.info().coverage.left_out) {
      add_note(side, "leaves out " + sentence);
    }
  }
  if (side.ops_recorded_share < 1) {
    side.notes.push_back("under max_overhead, ops were recorded for " +
                         views::share_text(side.ops_recorded_share) + " of the time" +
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
  for (std::size_t kind = 0; kind < kKindCount; ++kind) {
    if (!a.is_seen[kind] || !b.is_seen[kind]) continue;
    std::map<std::string_view, Change> by_name;
    for (const auto& [name, totals] : a.by_name[kind]) by_name[name].a = totals;
    for (const auto& [name, totals] : b.by_name[kind]) by_name[name].b = totals;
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
